package describe

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/cli/doctor"
	"github.com/satchel-csi/satchel/internal/cli/pending"
	"github.com/satchel-csi/satchel/internal/kube"
	"github.com/satchel-csi/satchel/internal/kube/workload"
)

// Cluster is where a Report comes from.
type Cluster struct {
	// Reader asks the API server, and Config reaches the nodes through it.
	client.Reader

	Config *rest.Config
	// Program is how the operator calls Satchel, for remedies that can be pasted.
	Program string
}

// inquiry collects a Report. Each of its add methods reads one part, and notes the problems that it finds.
type inquiry struct {
	Cluster
	*Report

	// One of claim and resource may be nil.
	claim    *corev1.PersistentVolumeClaim
	resource *v1alpha1.Volume
	pods     []*corev1.Pod
	names    kube.SnapshotNames
}

// OfClaim describes a claim that has no volume.
func (c Cluster) OfClaim(ctx context.Context, key client.ObjectKey) (*Report, error) {
	q := &inquiry{Cluster: c, claim: &corev1.PersistentVolumeClaim{}}
	if err := c.Get(ctx, key, q.claim); err != nil {
		return nil, err
	}
	return q.gather(ctx, nil)
}

// OfVolume describes a volume, and the claim that is bound to it if there is one.
func (c Cluster) OfVolume(ctx context.Context, resource *v1alpha1.Volume) (*Report, error) {
	q := &inquiry{Cluster: c, resource: resource}
	var pvs corev1.PersistentVolumeList
	if err := c.List(ctx, &pvs); err != nil {
		return nil, err
	}
	var own *corev1.PersistentVolume
	for i := range pvs.Items {
		pv := &pvs.Items[i]
		if id, _ := workload.Handle(pv); string(id) != resource.Name {
			continue
		}
		claim := &corev1.PersistentVolumeClaim{}
		if ref := pv.Spec.ClaimRef; ref != nil {
			err := c.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}, claim)
			if client.IgnoreNotFound(err) != nil {
				return nil, err
			}
		}
		if own = pv; claim.Spec.VolumeName == pv.Name {
			q.claim = claim
			break
		}
	}
	return q.gather(ctx, own)
}

// gather fills in the Report. A part that it cannot read is listed under Unread and does not fail the command, since
// during an incident most of the answer is better than none.
func (q *inquiry) gather(ctx context.Context, pv *corev1.PersistentVolume) (*Report, error) {
	q.Report = &Report{Problems: []Problem{}, Unread: map[Part]string{}}
	q.names = kube.ListSnapshotNames(ctx, q)
	read := func(part Part, add func(context.Context) error) {
		switch err := add(ctx); {
		case apierrors.IsForbidden(err):
			q.Unread[part] = "you lack the right to read that"
		case err != nil && !meta.IsNoMatchError(err):
			q.Unread[part] = err.Error()
		}
	}
	if q.claim != nil {
		q.Claim = claimOf(q.claim)
		read(Pods, q.addPods)
	}
	if q.resource != nil {
		q.addVolume(ctx, pv)
		read(Node, q.addNode)
		read(Moves, q.addMoves)
		read(Snapshots, q.addSnapshots)
		read(Backups, q.addBackups)
	}
	if q.claim != nil {
		read(Requests, q.addRequests)
		read(Schedules, q.addSchedules)
		read(Events, q.addEvents)
	}
	rank := map[bool]int{true: 1}
	slices.SortStableFunc(q.Problems, func(a, b Problem) int { return rank[a.Harmless] - rank[b.Harmless] })
	return q.Report, ctx.Err()
}

// run quotes one of Satchel's commands.
func (q *inquiry) run(format string, args ...any) string {
	return "`" + q.Program + " " + fmt.Sprintf(format, args...) + "`"
}

// subject names the volume as a command takes it.
func (q *inquiry) subject() string {
	if q.claim == nil {
		return q.resource.Name
	}
	return client.ObjectKeyFromObject(q.claim).String()
}

func claimOf(claim *corev1.PersistentVolumeClaim) *Claim {
	return &Claim{
		Namespace: claim.Namespace, Name: claim.Name, Phase: claim.Status.Phase, AccessModes: claim.Spec.AccessModes,
		Class: ptr.Deref(claim.Spec.StorageClassName, ""), PersistentVolume: claim.Spec.VolumeName,
		AttributesClass: ptr.Deref(claim.Spec.VolumeAttributesClassName, ""),
		Requested:       kube.Bytes(*claim.Spec.Resources.Requests.Storage()),
		Capacity:        kube.Bytes(*claim.Status.Capacity.Storage()),
	}
}

func (q *inquiry) addPods(ctx context.Context) error {
	var pods corev1.PodList
	err := q.List(ctx, &pods, client.InNamespace(q.claim.Namespace))
	for i := range pods.Items {
		pod := &pods.Items[i]
		named := slices.Contains(workload.Claims(pod), client.ObjectKeyFromObject(q.claim))
		if workload.Ended(pod) || (!named && !metav1.IsControlledBy(q.claim, pod)) {
			continue
		}
		state := string(pod.Status.Phase)
		if pod.DeletionTimestamp != nil {
			state = "Terminating"
		} else if pod.Status.Phase == corev1.PodRunning && !workload.Ready(pod) {
			state = "NotReady"
		}
		q.pods, q.Pods = append(q.pods, pod), append(q.Pods, Pod{Name: pod.Name, Node: pod.Spec.NodeName, State: state})
	}
	return err
}

// addRequests explains what the claim asks for and has not got, in the same words as `satchel doctor`.
func (q *inquiry) addRequests(ctx context.Context) error {
	switch {
	case q.claim.DeletionTimestamp != nil:
		q.note(Problem{
			Reason: "Terminating", Message: "The claim is being deleted, which waits until no pod uses it",
			Remedy: "To keep its data, set the reclaim policy of its PersistentVolume to Retain before you stop the pods.",
		})
	case q.resource == nil && q.claim.Spec.VolumeName != "":
		q.note(Problem{
			Reason: "NoPersistentVolume", Message: "Its PersistentVolume " + q.claim.Spec.VolumeName + " does not exist",
			Remedy: "A move replaces it within seconds. If this lasts, see " + q.run("moves") + " and " + q.run("orphans") + ".",
		})
	}
	facts, err := pending.Gather(ctx, q, q.claim.Namespace)
	if err != nil {
		return err
	}
	reasons := map[string]string{
		"Claims": "Pending", "Growth": "GrowthStuck", "Attributes": "AttributesNotApplied", "Drain settings": "Mistyped",
	}
	for _, f := range doctor.OfClaim(facts, q.claim, q.Program) {
		reason := cmp.Or(reasons[f.Check], f.Check)
		q.note(Problem{Reason: reason, Message: f.Message, Remedy: f.Remedy, Harmless: f.Verdict == doctor.OK})
	}
	if q.resource == nil && len(q.Problems) == 0 {
		q.note(Problem{
			Reason: "Pending", Message: "The claim has no volume yet, and its class is not Satchel's",
			Remedy: "Its events may say why it waits.",
		})
	}
	return nil
}

// volumeWarnings are the reasons of a pod's events that a volume can be the cause of.
var volumeWarnings = []string{"FailedScheduling", "FailedMount", "FailedMapVolume", "FailedAttachVolume"}

func (q *inquiry) addEvents(ctx context.Context) error {
	events, err := q.eventsOf(ctx, "pvc", q.claim)
	for _, pod := range slices.DeleteFunc(slices.Clone(q.pods), workload.Mounted) {
		ofPod, podErr := q.eventsOf(ctx, "pod", pod)
		ofPod = slices.DeleteFunc(ofPod, func(e Event) bool { return !slices.Contains(volumeWarnings, e.Reason) })
		events, err = append(events, ofPod...), cmp.Or(err, podErr)
		if len(ofPod) == 0 || q.resource == nil {
			continue
		}
		// A pod that has got its node since is past that warning.
		if last := ofPod[len(ofPod)-1]; last.Reason != "FailedScheduling" || pod.Spec.NodeName == "" {
			q.note(Problem{
				Reason: last.Reason, Message: "Pod " + pod.Name + " cannot start: " + last.Message,
				Remedy: fmt.Sprintf("See `kubectl describe pod %s -n %s`.", pod.Name, pod.Namespace),
			})
		}
	}
	q.Events = oldestFirst(events, func(e Event) time.Time { return e.Time })
	return err
}

func (q *inquiry) eventsOf(ctx context.Context, kind string, object client.Object) (events []Event, err error) {
	var list corev1.EventList
	err = q.List(ctx, &list,
		client.InNamespace(object.GetNamespace()), client.MatchingFields{"involvedObject.uid": string(object.GetUID())})
	for _, e := range list.Items {
		last := ptr.Deref(e.Series, corev1.EventSeries{}).LastObservedTime.Time
		events = append(events, Event{
			Object: kind + "/" + object.GetName(), Type: e.Type, Reason: e.Reason, Message: e.Message,
			Time: cmp.Or(last, e.LastTimestamp.Time, e.EventTime.Time, e.CreationTimestamp.Time).UTC(),
		})
	}
	return oldestFirst(events, func(e Event) time.Time { return e.Time }), err
}

func oldestFirst[T any](items []T, at func(T) time.Time) []T {
	slices.SortStableFunc(items, func(a, b T) int { return at(a).Compare(at(b)) })
	return items
}
