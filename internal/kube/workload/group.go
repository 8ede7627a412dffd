// Package workload finds out which pods use which volumes, and so which volumes must leave a node together. It reads
// from the controller's cache, and what it returns may share memory with that cache, so callers must not change it.
package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/kube"
	"github.com/satchel-csi/satchel/internal/volume"
)

// Member is a volume or a snapshot, with its resource. Its PersistentVolume and its claim are nil if it has none.
type Member struct {
	volume.Placed

	Resource kube.Image
	Volume   *corev1.PersistentVolume
	// Claim is nil for a snapshot.
	Claim *corev1.PersistentVolumeClaim
}

// Ephemeral reports whether the volume goes when its pod does.
func (m Member) Ephemeral() bool {
	if m.Claim == nil {
		return false
	}
	owner := metav1.GetControllerOf(m.Claim)
	return owner != nil && owner.Kind == "Pod"
}

// Subject names the image in a message: by its claim as NAMESPACE/NAME, or by its id if it has none.
func (m Member) Subject() string {
	if m.Claim == nil {
		return string(m.ID)
	}
	return m.Claim.Namespace + "/" + m.Claim.Name
}

// Doomed reports whether the image is about to be deleted, or is an orphan.
func (m Member) Doomed() bool {
	state := m.Resource.ImageSpec().State
	return state == v1alpha1.ImageDeleting || state.Retired() || (m.Volume != nil && Reclaimed(m.Volume))
}

// Reclaimed reports whether Kubernetes has given a volume up for deletion.
func Reclaimed(pv *corev1.PersistentVolume) bool {
	released := pv.Status.Phase == corev1.VolumeReleased
	return released && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}

// Lost reports whether the node watcher has marked the image as lost.
func (m Member) Lost() bool { return kube.AvailabilityOf(m.Resource) == v1alpha1.ImageLost }

// Used is the space that the image occupies, or its size if that is not known yet.
func (m Member) Used() volume.Bytes {
	if used := m.Resource.ImageStatus().Used; used != nil {
		return kube.Bytes(*used)
	}
	return m.Spec.Size
}

// Group is the unit of a move: the images on one node, and their pods, that can only move together. It has every pod
// that uses one of the volumes, and every volume on the node that one of those pods uses. Volumes whose standbys form a
// set are in one group even while no pod uses them.
type Group struct {
	Node volume.NodeName
	// Members are ordered by id.
	Members []Member
	// Pods leaves out those that have ended.
	Pods []*corev1.Pod
	// Stays is true if a drain leaves the group where it is.
	Stays bool
}

// Move returns the name of the Move that has a member, or "".
func (g Group) Move() string {
	for _, m := range g.Members {
		if name := m.Resource.ImageSpec().Move; name != "" {
			return name
		}
	}
	return ""
}

// LargestFirst orders groups by the sum of their sizes, and then by id.
func LargestFirst(a, b Group) int {
	size := func(g Group) (sum volume.Bytes) {
		for _, m := range g.Members {
			sum += m.Spec.Size
		}
		return sum
	}
	return cmp.Or(cmp.Compare(size(b), size(a)), cmp.Compare(a.Members[0].ID, b.Members[0].ID))
}

// Movable reports whether the group holds data that must leave in a drain.
func (g Group) Movable() bool { return len(g.Members) > 0 && !g.Stays }

// Lost reports whether a member is lost, so that the group cannot be copied.
func (g Group) Lost() bool { return slices.ContainsFunc(g.Members, Member.Lost) }

// Reader looks things up in a cache that has the indexes of Index.
type Reader struct {
	client.Reader
}

// Member returns ErrNotFound for an image that has no resource.
func (r Reader) Member(ctx context.Context, id volume.ID) (Member, error) {
	resource, err := kube.GetImage(ctx, r, id)
	if err != nil {
		return Member{}, err
	}
	m := Member{Placed: kube.PlacedOf(resource), Resource: resource}
	if m.Volume, err = r.VolumeOf(ctx, id); m.Volume == nil {
		return m, err
	}
	if ref := m.Volume.Spec.ClaimRef; ref != nil {
		claim, err := r.claim(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name})
		if claim != nil && claim.Spec.VolumeName == m.Volume.Name {
			m.Claim = claim
		}
		return m, err
	}
	return m, nil
}

// VolumeOf returns a volume's PersistentVolume, or nil. Where an operator has
// made a second one to reuse a retained volume, it is the newer.
func (r Reader) VolumeOf(ctx context.Context, id volume.ID) (*corev1.PersistentVolume, error) {
	volumes, err := r.VolumesOf(ctx, id)
	if err != nil || len(volumes) == 0 {
		return nil, err
	}
	return new(slices.MaxFunc(volumes, func(a, b corev1.PersistentVolume) int {
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})), nil
}

func (r Reader) claim(ctx context.Context, key client.ObjectKey) (*corev1.PersistentVolumeClaim, error) {
	var claim corev1.PersistentVolumeClaim
	if err := r.Get(ctx, key, &claim); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return &claim, nil
}

// VolumeOfClaim returns the PersistentVolume that a claim is bound to, or nil.
func (r Reader) VolumeOfClaim(ctx context.Context, key client.ObjectKey) (*corev1.PersistentVolume, error) {
	claim, err := r.claim(ctx, key)
	if claim == nil || claim.Spec.VolumeName == "" {
		return nil, err
	}
	var pv corev1.PersistentVolume
	if err := r.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, &pv); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return &pv, nil
}

// MembersOfPod returns a pod's Satchel volumes, but not its ephemeral ones.
func (r Reader) MembersOfPod(ctx context.Context, pod *corev1.Pod) ([]Member, error) {
	var members []Member
	for _, key := range Claims(pod) {
		pv, err := r.VolumeOfClaim(ctx, key)
		if err != nil {
			return nil, err
		}
		id, ours := Handle(pv)
		if !ours {
			continue
		}
		m, err := r.Member(ctx, id)
		if err != nil && !errors.Is(err, volume.ErrNotFound) {
			return nil, err
		}
		if err == nil && !m.Ephemeral() {
			members = append(members, m)
		}
	}
	return members, nil
}

// PodsOfClaim returns the pods that use a claim and have not ended.
func (r Reader) PodsOfClaim(ctx context.Context, claim client.ObjectKey) ([]*corev1.Pod, error) {
	var list corev1.PodList
	err := r.List(ctx, &list, client.InNamespace(claim.Namespace), client.MatchingFields{byClaim: claim.Name})
	var pods []*corev1.Pod
	for i := range list.Items {
		if !Ended(&list.Items[i]) {
			pods = append(pods, &list.Items[i])
		}
	}
	return pods, err
}

// GroupOf returns the group of an image. It is empty if the image is ephemeral or about to be deleted.
func (r Reader) GroupOf(ctx context.Context, first Member) (Group, error) {
	group := Group{Node: first.Node}
	for queue := []Member{first}; len(queue) > 0; queue = queue[1:] {
		m := queue[0]
		seen := slices.ContainsFunc(group.Members, func(o Member) bool { return o.ID == m.ID })
		if seen || m.Node != group.Node || m.Ephemeral() || m.Doomed() {
			continue
		}
		stays, err := r.stays(ctx, m)
		if err != nil {
			return Group{}, err
		}
		group.Members, group.Stays = append(group.Members, m), group.Stays || stays
		mates, err := r.standbyMates(ctx, m)
		if err != nil {
			return Group{}, err
		}
		queue = append(queue, mates...)
		if m.Claim == nil {
			continue
		}
		pods, err := r.PodsOfClaim(ctx, client.ObjectKeyFromObject(m.Claim))
		if err != nil {
			return Group{}, err
		}
		for _, pod := range pods {
			if slices.ContainsFunc(group.Pods, func(o *corev1.Pod) bool { return o.UID == pod.UID }) {
				continue
			}
			others, err := r.MembersOfPod(ctx, pod)
			if err != nil {
				return Group{}, err
			}
			group.Pods, group.Stays = append(group.Pods, pod), group.Stays || tiedToNode(pod)
			queue = append(queue, others...)
		}
	}
	slices.SortFunc(group.Members, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	slices.SortFunc(group.Pods, func(a, b *corev1.Pod) int { return cmp.Compare(a.Name, b.Name) })
	return group, nil
}

// standbyMates returns the other volumes whose standbys share their instants with this one's.
func (r Reader) standbyMates(ctx context.Context, m Member) (mates []Member, err error) {
	standby := m.Resource.ImageSpec().Standby
	if standby == nil {
		return nil, nil
	}
	for _, id := range standby.Set {
		if id == string(m.ID) {
			continue
		}
		if mate, err := r.Member(ctx, volume.ID(id)); err == nil {
			mates = append(mates, mate)
		} else if !errors.Is(err, volume.ErrNotFound) {
			return nil, err
		}
	}
	return mates, nil
}

// stays reports whether a drain leaves an image on its node. The annotation of a claim overrides the class, for the
// claim's volume and for the snapshots of that volume.
func (r Reader) stays(ctx context.Context, m Member) (stays bool, err error) {
	claim := m.Claim
	if m.ID.Kind() == volume.KindSnapshot && m.Placed.Claim.Name != "" {
		claim, err = r.claim(ctx, client.ObjectKey(m.Placed.Claim))
	}
	if claim != nil {
		return cmp.Or(kube.OnDrainOf(claim), m.Spec.OnDrain) == volume.Stay, nil
	}
	return m.Spec.OnDrain == volume.Stay, err
}

// GroupsOn returns the groups of a node.
func (r Reader) GroupsOn(ctx context.Context, node volume.NodeName) (groups []Group, err error) {
	_, err = r.AnyGroupOn(ctx, node, func(group Group) bool {
		groups = append(groups, group)
		return false
	})
	return groups, err
}

// AnyGroupOn reports whether a group of a node matches, and looks no further than the first that does.
func (r Reader) AnyGroupOn(ctx context.Context, node volume.NodeName, matches func(Group) bool) (bool, error) {
	resources, err := r.ImagesOn(ctx, node)
	if err != nil {
		return false, err
	}
	seen := map[volume.ID]bool{}
	for _, resource := range resources {
		if seen[volume.ID(resource.GetName())] {
			continue
		}
		m, err := r.Member(ctx, volume.ID(resource.GetName()))
		var group Group
		if err == nil {
			group, err = r.GroupOf(ctx, m)
		}
		if err != nil && !errors.Is(err, volume.ErrNotFound) {
			return false, err
		}
		for _, m := range group.Members {
			seen[m.ID] = true
		}
		if len(group.Members) > 0 && group.Node == node && matches(group) {
			return true, nil
		}
	}
	return false, nil
}

// MoveFor returns the Move that Satchel starts for the group whose first member
// this is. Its name is the same for everyone who asks, until the image's
// generation changes, so concurrent triggers start one move.
func MoveFor(first Member, reason v1alpha1.MoveReason) *v1alpha1.Move {
	name := fmt.Sprintf("%s-%s-%d", strings.ToLower(string(reason)), first.ID, first.Generation)
	return &v1alpha1.Move{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1alpha1.MoveSpec{Image: string(first.ID), Reason: reason},
	}
}
