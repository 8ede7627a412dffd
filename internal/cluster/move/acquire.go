package move

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/kube"
	"github.com/satchel-csi/satchel/internal/kube/workload"
	"github.com/satchel-csi/satchel/internal/volume"
)

// volumeGrace is how long a move waits for a new volume to get its PersistentVolume. If the volume moved before then,
// the provisioner would create a PersistentVolume that names the old node.
const volumeGrace = 2 * time.Minute

// acquire is the phase Pending. Whoever made the move may have seen a newer volume than the cache has, such as one that
// has just been bound or lost. So the move ends here only if the cache was up to date.
func (m *run) acquire(ctx context.Context) (outcome, error) {
	if m.move.DeletionTimestamp != nil {
		return proceed(v1alpha1.MoveCancelled, "The move was deleted"), nil
	}
	cached, err := m.namedVersion(ctx, m.cache())
	if err != nil {
		return outcome{}, err
	}
	next, err := m.markGroup(ctx)
	if err != nil || !next.phase.Ended() {
		return next, err
	}
	live, err := m.namedVersion(ctx, workload.Reader{Reader: m.API.Live})
	if err == nil && live != cached {
		err = errLostRace
	}
	return next, err
}

// namedVersion returns the resource version of the image that the spec names, or "" if there is none.
func (m *run) namedVersion(ctx context.Context, api workload.Reader) (string, error) {
	var resource kube.Image
	id, err := m.namedImage(ctx, api)
	if err == nil {
		resource, err = kube.GetImage(ctx, api, id)
	}
	switch {
	case isImmovable(err):
		return "", nil
	case err != nil:
		return "", err
	}
	return resource.GetResourceVersion(), nil
}

// markGroup finds what must move, and marks it as this move's.
func (m *run) markGroup(ctx context.Context) (outcome, error) {
	status := &m.move.Status
	group, err := m.group(ctx)
	if isImmovable(err) {
		if m.byHand() && status.From == "" {
			return proceed(v1alpha1.MoveFailed, "Nothing was changed: %v", err), nil
		}
		return proceed(v1alpha1.MoveCancelled, "The move is called off: %v", err), nil
	}
	if err != nil {
		return outcome{}, err
	}

	setImages(m.move, group)
	first := status.Images[0]
	if m.workflow().keepsData() && m.move.RequestedNode() == status.From && first.ToPool == first.FromPool {
		return proceed(v1alpha1.MoveSucceeded, "The volume is already in pool %q on %s", first.ToPool, status.From), nil
	}
	if why, err := m.workflow().obsolete(ctx, group); err != nil || why != "" {
		return proceed(v1alpha1.MoveCancelled, "%s", why), err
	}
	wait := m.awaitMembers(ctx, group)
	if other, err := m.failoverWaiting(ctx); err != nil {
		return outcome{}, err
	} else if other != "" {
		wait = blocked(reasonWaiting, "Waiting for failover %s", other)
	}
	if m.isRestore() && !wait.isBlocked() {
		if wait, err = (restoreWorkflow{m}).findSources(ctx, group); err != nil || wait.phase.Ended() {
			return wait, err
		}
	}
	if wait.isBlocked() {
		// Holding some images while waiting for others could deadlock two moves.
		return wait, m.release(ctx)
	}
	for i := range status.Images {
		if err := m.mark(ctx, &status.Images[i]); err != nil {
			return outcome{}, errors.Join(err, m.release(ctx))
		}
	}
	return m.workflow().begin(ctx, group)
}

// byHand reports whether a person has started the move, and looks at it for the outcome.
func (m *run) byHand() bool {
	return m.move.Spec.Reason == v1alpha1.MoveManual || ((m.isFailover() || m.isRestore()) && !m.automatic())
}

// isImmovable reports whether an error of group says that there is nothing to move.
func isImmovable(err error) bool {
	return errors.Is(err, volume.ErrNotFound) || errors.Is(err, volume.ErrInvalid)
}

// group returns what moves.
func (m *run) group(ctx context.Context) (workload.Group, error) {
	first, err := m.named(ctx)
	if err != nil {
		return workload.Group{}, err
	}
	group, err := m.cache().GroupOf(ctx, first)
	if err != nil {
		return workload.Group{}, err
	}
	return m.workflow().scope(ctx, first, group)
}

// named returns the member that the spec names, if that can move.
func (m *run) named(ctx context.Context) (workload.Member, error) {
	id, err := m.namedImage(ctx, m.cache())
	if err != nil {
		return workload.Member{}, err
	}
	return m.movable(ctx, id)
}

func (m *run) movable(ctx context.Context, id volume.ID) (workload.Member, error) {
	first, err := m.cache().Member(ctx, id)
	switch {
	case err != nil:
	case first.Ephemeral():
		err = volume.ErrInvalid.Errorf("%s is ephemeral: it goes with its pod, and is never moved", m.nameOf(ctx, id))
	case first.Doomed():
		err = volume.ErrNotFound.Errorf("%s is being deleted", m.nameOf(ctx, id))
	}
	return first, err
}

// namedImage returns the image that the spec names, by its id or through a claim.
func (m *run) namedImage(ctx context.Context, api workload.Reader) (volume.ID, error) {
	if m.move.Spec.Claim == nil {
		return volume.ID(m.move.Spec.Image), nil
	}
	return imageOfClaim(ctx, api, client.ObjectKey(*m.move.Spec.Claim))
}

func imageOfClaim(ctx context.Context, api workload.Reader, claim client.ObjectKey) (volume.ID, error) {
	pv, err := api.VolumeOfClaim(ctx, claim)
	if id, ours := workload.Handle(pv); ours {
		return id, nil
	}
	return "", cmp.Or(err, volume.ErrNotFound.Errorf("there is no claim %s that is bound to a Satchel volume", claim))
}

// alone narrows a group to one member, and the pods that use it.
func alone(member workload.Member, group workload.Group) workload.Group {
	group.Members = []workload.Member{member}
	group.Pods = slices.DeleteFunc(group.Pods, func(pod *corev1.Pod) bool {
		return !slices.Contains(workload.Claims(pod), client.ObjectKeyFromObject(member.Claim))
	})
	return group
}

// setImages puts a group in a move's status, with no destination yet. Only the image that the spec names changes pools.
func setImages(move *v1alpha1.Move, group workload.Group) {
	spec, status := move.Spec, &move.Status
	status.From, status.To, status.Images = string(group.Node), "", nil
	if spec.Reason == v1alpha1.MoveRestore {
		// Lost stays as it was at first, or a restore that waits would go on against a volume that has come back.
		before := cmp.Or(status.Restore, &v1alpha1.RestoreStatus{Lost: group.Lost()})
		status.Restore = &v1alpha1.RestoreStatus{Lost: before.Lost, Attempt: before.Attempt}
	}
	for _, member := range group.Members {
		pool := string(member.Spec.Pool)
		img := v1alpha1.MovingImage{ID: string(member.ID), Generation: int64(member.Generation), FromPool: pool, ToPool: pool}
		if member.Claim != nil {
			img.Claim = &v1alpha1.NamespacedName{Namespace: member.Claim.Namespace, Name: member.Claim.Name}
		}
		if img.ID == spec.Image || (spec.Claim != nil && img.Claim != nil && *spec.Claim == *img.Claim) {
			img.ToPool = cmp.Or(spec.Pool, pool)
		}
		status.Images = append(status.Images, img)
	}
}

// awaitMembers returns an obstacle while a member is another move's, or is still being created.
func (m *run) awaitMembers(ctx context.Context, group workload.Group) outcome {
	for _, member := range group.Members {
		spec := member.Resource.ImageSpec()
		isNew := m.since(member.Resource.GetCreationTimestamp()) < volumeGrace
		lacksVolume := member.ID.Kind() == volume.KindVolume && member.Volume == nil
		switch {
		case m.heldByAnother(spec):
			return blocked(reasonWaiting, "Waiting for move %s, which has %s", spec.Move, m.nameOf(ctx, member.ID))
		case spec.State == v1alpha1.ImageCreating, isNew && lacksVolume:
			return blocked(reasonWaiting, "Waiting until %s has been created", m.nameOf(ctx, member.ID))
		}
	}
	return outcome{}
}
