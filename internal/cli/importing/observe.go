package importing

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/kube/workload"
)

// errOvertaken means that another run has changed the record during an observation.
var errOvertaken = errors.New("another run is at work on the import")

// observed is the cluster as one import sees it. An object that does not exist is nil.
type observed struct {
	Record

	old, copy *corev1.PersistentVolume
	// contents are those of copy, until the workload may use it.
	contents Contents
	// claim has the real name. before and after are the spare claims, in the phases that look at them.
	claim, before, after *corev1.PersistentVolumeClaim
	copier               *corev1.Pod
	// users are the other pods that name the claim or, while it is held, the spare claim of the old volume.
	users []corev1.Pod

	holds   []client.Object
	inForce bool
	// owners are those of the record that still exist. unseenOwners is set if another could not be read.
	owners       []*unstructured.Unstructured
	unseenOwners bool
	// warning is the latest about the claim or the import's pod, while that pod has not started.
	warning string
	now     time.Time
}

// observe reads the state of the import that last had this record. The record is the same before and after all other
// reads. Volumes are read before claims: if a volume names a claim that was not seen, that claim is gone.
func observe(ctx context.Context, api client.Client, last Record) (o observed, err error) {
	if o.old, o.Record, err = reread(ctx, api, last); err != nil {
		return o, err
	}
	// The workload is down for many observations, and the API server may be far away.
	var reads errgroup.Group
	reads.Go(func() error { return o.readStorage(ctx, api) })
	reads.Go(func() error { return o.readWorkload(ctx, api) })
	reads.Go(func() (err error) {
		o.holds, err = o.findHolds(ctx, api)
		return err
	})
	if err := reads.Wait(); err != nil {
		return o, err
	}
	o.readWarning(ctx, api)
	o.now = time.Now()
	again, _, err := reread(ctx, api, last)
	if err == nil && again.Annotations[v1alpha1.ImportRecordKey] != o.old.Annotations[v1alpha1.ImportRecordKey] {
		err = errOvertaken
	}
	return o, err
}

func reread(ctx context.Context, api client.Reader, last Record) (*corev1.PersistentVolume, Record, error) {
	old, err := find[corev1.PersistentVolume](ctx, api, client.ObjectKey{Name: last.OldVolume()})
	if err != nil {
		return nil, last, err
	} else if old == nil {
		return nil, last, fatal{fmt.Errorf("PersistentVolume %s is gone, and the import's record with it: "+
			"to lift the hold, run `kubectl delete validatingadmissionpolicies,validatingadmissionpolicybindings -l %s=%s`",
			last.OldVolume(), v1alpha1.ImportKey, last.ID)}
	}
	r, err := recordOn(old)
	switch {
	case err != nil:
		return nil, last, fatal{err}
	case r == nil || r.ID != last.ID:
		return old, last.in(undone), nil
	}
	return old, *r, nil
}

func (o *observed) readStorage(ctx context.Context, api client.Client) (err error) {
	if o.Copy != nil {
		if o.copy, err = find[corev1.PersistentVolume](ctx, api, client.ObjectKey{Name: o.Copy.Volume}); err != nil {
			return err
		}
	}
	claims := map[string]**corev1.PersistentVolumeClaim{o.Claim.Name: &o.claim}
	if o.Phase == Copying || o.Phase == UndoSwitching {
		claims[o.Before()] = &o.before
	}
	if o.Phase.Undoing() && o.Copy != nil {
		claims[o.After()] = &o.after
	}
	for name, claim := range claims {
		if *claim, err = find[corev1.PersistentVolumeClaim](ctx, api, o.key(name)); err != nil {
			return err
		}
	}
	// Until the copy is complete, only its claim names it.
	if o.Phase == Copying && o.claim != nil && !slices.Contains([]string{"", o.old.Name}, o.claim.Spec.VolumeName) {
		o.copy, err = find[corev1.PersistentVolume](ctx, api, client.ObjectKey{Name: o.claim.Spec.VolumeName})
	}
	if o.copy != nil && (o.Phase == Copying || o.Phase == Switching) {
		o.contents, err = contentsOf(ctx, api, o.copy)
	}
	return err
}

func (o *observed) readWorkload(ctx context.Context, api client.Client) (err error) {
	if o.copier, err = find[corev1.Pod](ctx, api, o.key(o.podName())); err != nil {
		return err
	}
	claims := []string{o.Claim.Name}
	if o.Phase.Holds() {
		// The pods are listed after this, so that none can have come unseen. A copy began under the hold.
		o.inForce = (o.Phase == Copying && o.copier != nil) || o.probeHold(ctx, api)
		claims = append(claims, o.Before())
	}
	if o.users, err = usersOf(ctx, api, o.Claim.Namespace, claims...); err != nil {
		return err
	}
	if o.Phase == Measuring || o.Phase.Holds() {
		return nil
	}
	for _, ref := range o.Owners {
		owner := &unstructured.Unstructured{}
		owner.SetAPIVersion(ref.APIVersion)
		owner.SetKind(ref.Kind)
		if err := api.Get(ctx, o.key(ref.Name), owner); err == nil {
			o.owners = append(o.owners, owner)
		} else if !apierrors.IsNotFound(err) {
			o.unseenOwners = true
		}
	}
	return nil
}

// readWarning does without events if they cannot be listed, since they only explain a wait.
func (o *observed) readWarning(ctx context.Context, api client.Client) {
	var about client.Object
	switch {
	case o.Phase == Copying && o.claim != nil && !o.hasRoom():
		about = o.claim
	case o.copier != nil && o.copier.Status.Phase == corev1.PodPending:
		about = o.copier
	default:
		return
	}
	var events corev1.EventList
	warnings := client.MatchingFields{"involvedObject.uid": string(about.GetUID()), "type": corev1.EventTypeWarning}
	if api.List(ctx, &events, client.InNamespace(o.Claim.Namespace), warnings) == nil && len(events.Items) > 0 {
		o.warning = slices.MaxFunc(events.Items, func(a, b corev1.Event) int {
			return a.LastTimestamp.Compare(b.LastTimestamp.Time)
		}).Message
	}
}

// usersOf returns the pods that name any of these claims, except those of imports.
func usersOf(ctx context.Context, api client.Reader, namespace string, claims ...string) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := api.List(ctx, &pods, client.InNamespace(namespace))
	named := func(key client.ObjectKey) bool { return slices.Contains(claims, key.Name) }
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		isCopier := pod.Name == Record{ID: pod.Labels[v1alpha1.ImportKey]}.podName()
		return isCopier || !slices.ContainsFunc(workload.Claims(&pod), named)
	}), err
}

// live returns the pods that have neither ended nor been told to.
func live(pods []corev1.Pod) []corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool {
		return workload.Ended(&pod) || pod.DeletionTimestamp != nil
	})
}

func allReady(pods []corev1.Pod) bool {
	return len(pods) > 0 && !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return !workload.Ready(&pod) })
}

// find returns nil for an object that does not exist.
func find[T any, P interface {
	*T
	client.Object
}](ctx context.Context, api client.Reader, key client.ObjectKey) (P, error) {
	object := P(new(T))
	if err := api.Get(ctx, key, object); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return object, nil
}
