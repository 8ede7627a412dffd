package importing

import (
	"context"
	"fmt"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

type verb string

const (
	wait   verb = "wait"
	create verb = "create"
	// patch and remove fail if their object has changed since it was observed.
	patch  verb = "patch"
	remove verb = "delete"
	evict  verb = "evict"
	// wake is a patch that may be refused, and that is followed by a wait.
	wake verb = "wake"
	// unwake takes a wake back, and is followed by a wait too. A refusal ends the run, which would otherwise never end.
	unwake verb = "unwake"
	// end has no write.
	end verb = "end"
)

// step is at most one write to the API server.
type step struct {
	verb verb
	// was is the object as it was observed, and object what it is to become.
	was, object client.Object
	// news is what the operator is told, if anything.
	news string
	// warnings are those of the copy.
	warnings []string
	// failure ends the run, after the write.
	failure error
}

// fatal is an error that another try would not mend.
type fatal struct{ error }

func waitFor(format string, args ...any) *step {
	return &step{verb: wait, news: "Waiting for " + fmt.Sprintf(format, args...)}
}

func fail(format string, args ...any) *step {
	return &step{verb: end, failure: fmt.Errorf(format, args...)}
}

func change(was, object client.Object) *step { return &step{verb: patch, was: was, object: object} }

// removal deletes an object, and then waits for it to go.
func removal(kind string, object client.Object) *step {
	if object.GetDeletionTimestamp() == nil {
		return &step{verb: remove, object: object}
	}
	for _, finalizer := range object.GetFinalizers() {
		if finalizer != "kubernetes.io/pvc-protection" {
			return waitFor("%s %s to go: it has the finalizer %s", kind, object.GetName(), finalizer)
		}
	}
	return &step{verb: wait}
}

func (s *step) telling(format string, args ...any) *step {
	s.news = fmt.Sprintf(format, args...)
	return s
}

func (s *step) take(ctx context.Context, api client.Client) error {
	switch s.verb {
	case create:
		return api.Create(ctx, s.object)
	case patch:
		return api.Patch(ctx, s.object, client.MergeFromWithOptions(s.was, client.MergeFromWithOptimisticLock{}))
	case remove:
		asSeen := client.Preconditions{UID: new(s.object.GetUID()), ResourceVersion: new(s.object.GetResourceVersion())}
		return api.Delete(ctx, s.object, asSeen)
	case evict:
		return api.SubResource("eviction").Create(ctx, s.object, &policyv1.Eviction{
			DeleteOptions: metav1.NewPreconditionDeleteOptions(string(s.object.GetUID())),
		})
	case wake:
		// Without the right to it, the owner still tries again at the end of its back-off.
		if err := api.Patch(ctx, s.object, client.MergeFrom(s.was)); !apierrors.IsForbidden(err) {
			return err
		}
	case unwake:
		return api.Patch(ctx, s.object, client.MergeFrom(s.was))
	case wait, end:
	}
	return nil
}
