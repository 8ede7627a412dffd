package importing

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/satchel-csi/satchel/internal/jobs"
	"github.com/satchel-csi/satchel/internal/kube"
)

// A run looks again after a pause that grows while nothing happens.
const (
	shortestPause = 50 * time.Millisecond
	longestPause  = time.Second
)

// Display shows a run to the operator.
type Display interface {
	// Tell gives news of a claim. The same text may come many times.
	Tell(claim, news string)
	// Warn gives what hinders the import, or what the copy could not keep.
	Warn(claim, warning string)
	// Copying names the pods that are copying now, whose logs have their progress.
	Copying(ctx context.Context, pods []client.ObjectKey)
}

// job is one claim of a run.
type job struct {
	Record

	ended, copying bool
	// fits is set while the claim is ready to leave Measuring.
	fits bool
}

func (j *job) unmeasured() bool { return j.Phase == Measuring && !j.fits }

// Run carries out the plans of claims that belong to the same pods, which stop once for all of them. It returns
// the claims' records as it last saw them, also with an error.
func Run(ctx context.Context, api client.Client, plans []Plan, display Display) (records []Record, err error) {
	var all []*job
	for _, plan := range plans {
		var r Record
		if r, err = begin(ctx, api, plan); err != nil {
			break
		}
		all = append(all, &job{Record: r})
	}
	if err == nil {
		err = drive(ctx, api, all, display)
	}
	for i, j := range all {
		records = append(records, j.Record)
		if err == nil && j.Phase.Undoing() != plans[i].Phase.Undoing() {
			err = fmt.Errorf("another run has undone the import of claim %s", j.Claim.Name)
		}
	}
	return records, err
}

// begin stores what a plan changes in the record, which another run may have advanced since.
func begin(ctx context.Context, api client.Client, plan Plan) (r Record, err error) {
	err = kube.RetryOnConflict(ctx, func() error {
		var old corev1.PersistentVolume
		if err := api.Get(ctx, client.ObjectKey{Name: plan.OldVolume()}, &old); err != nil {
			return err
		}
		stored, err := recordOn(&old)
		if err != nil {
			return err
		}
		if r, err = plan.amend(stored); err != nil {
			return err
		}
		return change(&old, r.on(&old)).take(ctx, api)
	})
	return r, err
}

func drive(ctx context.Context, api client.Client, all []*job, display Display) error {
	for pause := shortestPause; slices.ContainsFunc(all, func(j *job) bool { return !j.ended }); {
		measuring := slices.ContainsFunc(all, func(j *job) bool { return j.Phase == Measuring })
		var copiers []client.ObjectKey
		idle := true
		for _, j := range all {
			// No pod stops until all of its claims have left Measuring.
			if j.ended || (measuring && j.Phase == Stopping) {
				continue
			}
			wrote, err := j.advance(ctx, api, all, display)
			if err != nil {
				return err
			}
			idle = idle && !wrote
			if j.copying {
				copiers = append(copiers, j.key(j.podName()))
			}
		}
		display.Copying(ctx, copiers)
		if !idle {
			pause = shortestPause
			continue
		}
		if !jobs.Sleep(ctx, pause) {
			return ctx.Err()
		}
		pause = min(longestPause, pause+pause/2)
	}
	return nil
}

// advance takes one step, and reports whether the next can follow at once.
func (j *job) advance(ctx context.Context, api client.Client, all []*job, display Display) (wrote bool, err error) {
	o, err := observe(ctx, api, j.Record)
	if err != nil {
		return false, j.ignoreTransient(ctx, err, display)
	}
	j.Record = o.Record
	j.copying = o.Phase == Copying && o.copier != nil && stateOf(o.copier).Running != nil
	// The claims leave Measuring together, so that if one does not fit, the operator can still choose anew for all.
	if j.fits = o.fits(); j.fits && slices.ContainsFunc(all, (*job).unmeasured) {
		return false, nil
	}
	next := decide(o)
	if err := next.take(ctx, api); err != nil {
		if next.verb == evict {
			err = fmt.Errorf("pod %s cannot be evicted yet: %w", next.object.GetName(), err)
		}
		return false, j.ignoreTransient(ctx, err, display)
	}
	if next.news != "" {
		display.Tell(j.Claim.Name, next.news)
	}
	for _, warning := range next.warnings {
		display.Warn(j.Claim.Name, warning)
	}
	j.ended = next.verb == end
	return !slices.Contains([]verb{wait, wake, unwake}, next.verb), next.failure
}

// ignoreTransient returns nil for an error that may go away by itself, so that the step is tried again. The workload is
// down during an import, so a run gives up only on errors that no retry can fix.
func (j *job) ignoreTransient(ctx context.Context, err error, display Display) error {
	_, isFatal := errors.AsType[fatal](err)
	// A quota counts a deleted pod or claim for a moment longer.
	refused := apierrors.IsForbidden(err) && !strings.Contains(err.Error(), "quota")
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case isFatal, refused, apierrors.IsInvalid(err), apierrors.IsBadRequest(err), apierrors.IsUnauthorized(err):
		return err
	case errors.Is(err, errOvertaken), apierrors.IsConflict(err), apierrors.IsAlreadyExists(err),
		apierrors.IsNotFound(err):
	default:
		display.Warn(j.Claim.Name, err.Error())
	}
	return nil
}
