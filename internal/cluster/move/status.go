package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/kube"
	"github.com/satchel-csi/satchel/internal/kube/workload"
	"github.com/satchel-csi/satchel/internal/logs"
)

// errLostRace reports that a step has gone by a Move or a volume that has since changed, and must start over.
var errLostRace = errors.New("the move was changed meanwhile")

// reason names what holds a move up, in its condition and in events.
type reason string

const (
	reasonRetrying      reason = "Retrying"
	reasonWaiting       reason = "Waiting"
	reasonNoDestination reason = "NoDestination"
	reasonBudget        reason = v1alpha1.MoveBlockedByBudget
	reasonBehind        reason = v1alpha1.MoveBehind
	reasonInUse         reason = "StillInUse"
	reasonNoBackup      reason = "NoBackup"
	reasonBarePod       reason = "PodWithoutController"
)

const stoppedTooEarly = "The pod was stopped before its volumes were copied, so it waits for the whole copy. " +
	"If it was running and was evicted, the eviction webhook did not answer: run `satchel doctor`"

// outcome is the result of a step: the next phase, if that changes, and the message for the Move's condition. Its zero
// value changes nothing.
type outcome struct {
	phase v1alpha1.MovePhase
	// afterAbort is the phase that is to follow, if phase is Aborting.
	afterAbort v1alpha1.MovePhase
	// obstacle is set if the move is held up.
	obstacle reason
	message  string
	// after is when to look again, if the phase stays.
	after time.Duration
	// timed gives a new message a new transition time, so that a later step can tell how long it has been shown.
	timed bool
	// stoppedEarly is set when a drain is found to have stopped the pods before the copy was ready.
	stoppedEarly bool
}

func (o outcome) aborts() bool    { return o.phase == v1alpha1.MoveAborting }
func (o outcome) isBlocked() bool { return o.obstacle != "" }

func proceed(phase v1alpha1.MovePhase, format string, args ...any) outcome {
	return outcome{phase: phase, message: fmt.Sprintf(format, args...), after: pollEvery}
}

func working(format string, args ...any) outcome { return proceed("", format, args...) }

func blocked(obstacle reason, format string, args ...any) outcome {
	return outcome{obstacle: obstacle, message: fmt.Sprintf(format, args...), after: retryAfter}
}

// abortTo aborts the move, which then goes on in another phase.
func abortTo(then v1alpha1.MovePhase, format string, args ...any) outcome {
	next := proceed(v1alpha1.MoveAborting, format, args...)
	next.afterAbort = then
	return next
}

func (m *run) condition() metav1.Condition {
	if found := kube.ProgressOf(m.move); found != nil {
		return *found
	}
	return metav1.Condition{}
}

// publish saves an outcome, and tells the claims and pods if it is news.
func (m *run) publish(ctx context.Context, next outcome) error {
	status, before := &m.move.Status, m.condition()
	ends := next.phase.Ended() && !m.saved.Phase.Ended()
	if phase := cmp.Or(next.phase, status.Phase, v1alpha1.MovePending); phase != status.Phase {
		status.Phase, status.PhaseSince = phase, metav1.NewTime(m.Clock.Now())
	}
	if status.Phase != v1alpha1.MoveCopying && status.Phase != v1alpha1.MoveReady {
		status.Backlog, status.ExpectedPause = nil, nil
	}
	if next.aborts() {
		status.AfterAbort, status.AbortMessage = next.afterAbort, next.message
	}
	if next.message != "" {
		m.setCondition(next)
	}
	if err := m.save(ctx); err != nil {
		return err
	}
	if ends {
		m.countFailover()
		m.Outcomes.Count(m.move)
	}
	if now := m.condition(); now.Reason != before.Reason {
		logs.From(ctx).Info(now.Message, zap.String("phase", string(status.Phase)), zap.String("reason", now.Reason))
		kind := corev1.EventTypeNormal
		if next.isBlocked() || status.Phase == v1alpha1.MoveFailed || !m.workflow().keepsData() {
			kind = corev1.EventTypeWarning
		}
		eventReason := "Move" + now.Reason
		switch succeeded := status.Phase == v1alpha1.MoveSucceeded; {
		case succeeded && m.isFailover():
			eventReason = "FailedOver"
		case succeeded && m.isRestore():
			eventReason = "RestoredInPlace"
		}
		m.announce(ctx, kind, eventReason, now.Message)
	}
	if next.stoppedEarly {
		m.EarlyEvictions.Inc()
		m.announce(ctx, corev1.EventTypeWarning, "StoppedTooEarly", stoppedTooEarly)
	}
	return nil
}

func (m *run) setCondition(next outcome) {
	status := &m.move.Status
	condition := metav1.Condition{
		Type: v1alpha1.MoveProgressing, Status: metav1.ConditionTrue, LastTransitionTime: metav1.NewTime(m.Clock.Now()),
		Reason: cmp.Or(string(next.obstacle), string(status.Phase)), Message: next.message,
	}
	if next.isBlocked() || status.Phase.Ended() {
		condition.Status = metav1.ConditionFalse
		if condition.Reason != m.condition().Reason {
			// A new obstacle gets a new transition time, since the move's patience with it counts from there.
			meta.RemoveStatusCondition(&status.Conditions, condition.Type)
		}
	}
	if next.timed && condition.Message != m.condition().Message {
		meta.RemoveStatusCondition(&status.Conditions, condition.Type)
	}
	meta.SetStatusCondition(&status.Conditions, condition)
}

// save is a compare-and-swap, so it fails for a leader whose successor has taken the move further.
func (m *run) save(ctx context.Context) error {
	if equality.Semantic.DeepEqual(m.saved, &m.move.Status) || m.figuresCanWait() {
		return nil
	}
	m.move.Status.Summary = kube.SummaryOfMove(m.move)
	// The answer is not decoded into the move, because steps hold pointers into its status.
	written := m.move.DeepCopy()
	if err := m.API.Status().Update(ctx, written); err != nil {
		return asLostRace(err)
	}
	m.move.ResourceVersion, m.saved = written.ResourceVersion, m.move.Status.DeepCopy()
	return nil
}

// asLostRace translates the error of a write to the Move.
func asLostRace(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return errLostRace
	}
	return err
}

// announce gives the Move, its claims and their pods an event. It is best effort, as events are.
func (m *run) announce(ctx context.Context, kind, eventReason, message string) {
	audience := []runtime.Object{m.move}
	for _, key := range workload.ClaimsOfMove(m.move) {
		if claim := new(corev1.PersistentVolumeClaim); m.API.Get(ctx, key, claim) == nil {
			audience = append(audience, claim)
		}
	}
	pods, _ := m.pods(ctx)
	for _, pod := range pods {
		audience = append(audience, pod)
	}
	for _, object := range audience {
		m.Events.Eventf(object, m.move, kind, eventReason, "Move", "%s", kube.EventNote(message))
	}
}

// addLeftover notes a copy for the collector. The Move stays until the copy is gone.
func (m *run) addLeftover(img v1alpha1.MovingImage, at place) {
	left := v1alpha1.Leftover{ID: img.ID, Node: at.node, Pool: at.pool, Generation: img.Generation}
	if !slices.Contains(m.move.Status.Leftovers, left) {
		m.move.Status.Leftovers = append(m.move.Status.Leftovers, left)
	}
}
