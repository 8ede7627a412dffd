package nodewatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/cluster/failover"
	"github.com/satchel-csi/satchel/internal/kube"
	"github.com/satchel-csi/satchel/internal/kube/workload"
	"github.com/satchel-csi/satchel/internal/volume"
)

// together is how close in time nodes must fail to count as one event.
const together = 30 * time.Minute

// recreateOf returns the running Move that replaces a volume, or nil.
type recreateOf func(volume.ID) *v1alpha1.Move

// planRecreate returns the move that replaces a lost volume, or why there is
// none yet. Both are empty while such a move runs.
func (w *Watcher) planRecreate(
	ctx context.Context, host kube.Host, member workload.Member,
) (_ *v1alpha1.Move, hold string, err error) {
	group, err := w.cache().GroupOf(ctx, member)
	if err != nil || len(group.Members) == 0 {
		return nil, "Its claim is being deleted", err
	}
	// A pod's lost volumes are replaced together, or it could not start.
	lost := slices.DeleteFunc(slices.Clone(group.Members), func(m workload.Member) bool {
		now, _ := host.Availability(m.Resource.ImageSpec())
		return m.Claim == nil || (m.ID != member.ID && now != v1alpha1.ImageLost && !m.Lost())
	})
	if slices.ContainsFunc(lost, func(m workload.Member) bool { return !replacedByItself(m) }) {
		if member.Spec.OnNodeLoss == volume.Failover {
			return nil, "Its class says to fail over to a standby (onNodeLoss: failover)", nil
		}
		if !replacedByItself(member) {
			return nil, "Its class says to wait for the disk (onNodeLoss: wait)", nil
		}
		return nil, "Its pod has another volume whose class says to wait for the disk", nil
	}

	// The move that was started a moment ago may not be in the cache.
	var moves v1alpha1.MoveList
	if err := w.API.Live.List(ctx, &moves); err != nil {
		return nil, "", err
	}
	replacing := func(id volume.ID) *v1alpha1.Move {
		for i, m := range moves.Items {
			if m.Spec.Reason.Replaces() && !m.Status.Phase.Ended() && m.Concerns(string(id)) {
				return &moves.Items[i]
			}
		}
		return nil
	}
	var started *v1alpha1.Move
	for _, m := range lost {
		started = cmp.Or(started, replacing(m.ID))
	}
	if started != nil && !mayCancel(started) {
		return nil, "", nil
	}
	if hold, err = w.holdOf(ctx, host, group, lost, replacing, started != nil); err != nil {
		return nil, "", err
	}
	switch {
	case started != nil && hold != "":
		// A move can wait long for a destination, and more may fail meanwhile.
		return nil, hold, w.deleteUnchanged(ctx, started)
	case started != nil, hold != "":
		return nil, hold, nil
	// The move checks the marks, so it starts once they are all there.
	case slices.ContainsFunc(lost, func(m workload.Member) bool { return !m.Lost() }):
		return nil, "", nil
	}
	move := replacementOf(lost)
	if hold := failedBefore(move, moves.Items); hold != "" {
		return nil, hold, nil
	}
	return move, "", nil
}

// mayCancel reports whether the watcher started a move, and it has changed nothing yet.
func mayCancel(move *v1alpha1.Move) bool {
	early := []v1alpha1.MovePhase{
		"", v1alpha1.MovePending, v1alpha1.MoveChoosing, v1alpha1.MoveRecreating, v1alpha1.MoveRestoring,
	}
	return metav1.HasAnnotation(move.ObjectMeta, v1alpha1.AutomaticKey) && slices.Contains(early, move.Status.Phase)
}

// holdOf says why the lost volumes of a group may not be replaced now, or returns "".
// A replacement that has started no longer waits for the workload's other claims to go first.
func (w *Watcher) holdOf(
	ctx context.Context, host kube.Host, group workload.Group, lost []workload.Member,
	replacing recreateOf, started bool,
) (string, error) {
	hosts, err := w.hosts(ctx)
	if err != nil {
		return "", err
	}
	if hold := massLoss(host, hosts); hold != "" {
		return hold, nil
	}
	for _, m := range lost {
		if found := host.DiskTurnedUp(m.Resource.ImageSpec(), hosts); found != "" {
			return "It is not replaced, because its disk has turned up in " + found, nil
		}
		// A backup needs no other replica to refill it.
		if m.Spec.OnNodeLoss == volume.Restore {
			if hold, err := w.standbyComesFirst(ctx, m); err != nil || hold != "" {
				return hold, err
			}
			continue
		}
		siblings, err := w.siblings(ctx, m, group, replacing)
		if err != nil {
			return "", err
		}
		hold := lastCopy(siblings)
		if !started {
			hold = turnOf(m.Claim.Name, siblings)
		}
		if hold != "" {
			return hold, nil
		}
	}
	return "", nil
}

// massLoss says why no volume is replaced if many nodes have failed at about the same time, or returns "". The cause is
// then more likely a network or a rack than the disks, and the data will probably come back.
func massLoss(host kube.Host, hosts []kube.Host) string {
	since := host.Storage.Status.DownSince
	if since == nil {
		return "" // a disk has failed in a node that is up
	}
	var all, down int
	for _, other := range hosts {
		if len(other.Storage.Status.Pools) == 0 {
			continue
		}
		// One that the watcher has not got to yet has failed just now.
		if otherSince := other.Storage.Status.DownSince; other.Up() {
			all++
		} else if otherSince == nil || otherSince.Sub(since.Time).Abs() < together {
			all, down = all+1, down+1
		}
	}
	if failover.TooMany(down, all) {
		return fmt.Sprintf("It is not replaced, because %d of %d nodes have failed at about the same time", down, all)
	}
	return ""
}

// sibling is another claim of the same workload.
type sibling struct {
	name string
	lost bool
	// serving is true if its volume is available and a pod runs on it.
	serving bool
	// healing is true from the start of its replacement until its pod is ready.
	healing bool
}

// turnOf says why a lost claim must wait, given its siblings, or returns "".
func turnOf(name string, siblings []sibling) string {
	if i := slices.IndexFunc(siblings, func(s sibling) bool { return s.healing }); i >= 0 {
		return fmt.Sprintf("It is recreated once claim %s, which was recreated before it, has a ready pod", siblings[i].name)
	}
	if hold := lastCopy(siblings); hold != "" {
		return hold
	}
	// A StatefulSet starts its pods in this order. Claims of different shapes, such as db-2 and db-1-log, have none.
	earlier := func(s sibling) bool {
		return s.lost && shape(s.name) == shape(name) && cmp.Or(len(s.name)-len(name), strings.Compare(s.name, name)) < 0
	}
	if i := slices.IndexFunc(siblings, earlier); i >= 0 {
		return fmt.Sprintf("It is recreated after claim %s", siblings[i].name)
	}
	return ""
}

func lastCopy(siblings []sibling) string {
	if slices.ContainsFunc(siblings, func(s sibling) bool { return s.serving }) {
		return ""
	}
	return "It is not replaced, because no other claim of its workload is in use, so it may be the last copy"
}

// shape is a claim's name without its digits.
func shape(name string) string { return strings.Join(strings.FieldsFunc(name, unicode.IsDigit), "") }

// siblings finds the other claims of a workload: those numbered like this one,
// or with the same controller, or whose pods have.
func (w *Watcher) siblings(
	ctx context.Context, member workload.Member, own workload.Group, replacing recreateOf,
) (siblings []sibling, err error) {
	var claims corev1.PersistentVolumeClaimList
	if err := w.API.List(ctx, &claims, client.InNamespace(member.Claim.Namespace)); err != nil {
		return nil, err
	}
	ours := controllers(member.Claim, own.Pods)
	for i := range claims.Items {
		claim := &claims.Items[i]
		pv, err := w.cache().VolumeOfClaim(ctx, client.ObjectKeyFromObject(claim))
		if err != nil {
			return nil, err
		}
		pods, err := w.cache().PodsOfClaim(ctx, client.ObjectKeyFromObject(claim))
		if err != nil {
			return nil, err
		}
		id, isSatchel := workload.Handle(pv)
		related := (stem(claim.Name) != "" && stem(claim.Name) == stem(member.Claim.Name)) ||
			slices.ContainsFunc(controllers(claim, pods), func(uid types.UID) bool { return slices.Contains(ours, uid) })
		if !related || slices.ContainsFunc(own.Members, func(m workload.Member) bool { return m.ID == id }) {
			continue
		}
		if pv == nil && claim.Spec.VolumeName != "" {
			siblings = append(siblings, sibling{name: claim.Name, healing: true}) // its PersistentVolume is being replaced
		}
		if !isSatchel {
			continue
		}
		s, err := w.describeSibling(ctx, id, pods)
		if err != nil {
			return nil, err
		}
		s.name, s.healing = claim.Name, s.healing || replacing(id) != nil
		// Another kind of claim of the workload, such as a log's, is no copy of this one's data.
		if stem(claim.Name) != stem(member.Claim.Name) && stem(member.Claim.Name) != "" {
			s.serving, s.lost = false, false
		}
		siblings = append(siblings, s)
	}
	return siblings, nil
}

func (w *Watcher) describeSibling(ctx context.Context, id volume.ID, pods []*corev1.Pod) (sibling, error) {
	// The cache may show a sibling's new PersistentVolume before its new volume, and so hide that it is healing.
	resource, err := kube.GetImage(ctx, w.API.Live, id)
	if errors.Is(err, volume.ErrNotFound) {
		return sibling{}, nil
	}
	if err != nil {
		return sibling{}, err
	}
	spec := resource.ImageSpec()
	host, err := kube.GetHost(ctx, w.API, spec.Node)
	now, _ := host.Availability(spec)
	available := now == v1alpha1.ImageOnline
	lost := now == v1alpha1.ImageLost || kube.AvailabilityOf(resource) == v1alpha1.ImageLost
	ready := slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return workload.Ready(pod) && pod.Spec.NodeName == spec.Node
	})
	// A replaced volume that has long had no pod was scaled away, and will not heal.
	expected := len(pods) > 0 || time.Since(resource.GetCreationTimestamp().Time) < together
	return sibling{
		lost:    lost && len(pods) > 0 && spec.Parameters.OnNodeLoss == string(volume.Recreate),
		serving: available && slices.ContainsFunc(pods, workload.Running),
		healing: spec.State == v1alpha1.ImageOrphaned || (available && spec.Replaces != "" && expected && !ready),
	}, err
}

// stem is a claim's name without its ordinal, or "" if it has none.
func stem(name string) string {
	if trimmed := strings.TrimRight(name, "0123456789"); trimmed != name && strings.HasSuffix(trimmed, "-") {
		return trimmed
	}
	return ""
}

func controllers(claim *corev1.PersistentVolumeClaim, pods []*corev1.Pod) (uids []types.UID) {
	objects := []metav1.Object{claim}
	for _, pod := range pods {
		objects = append(objects, pod)
	}
	for _, object := range objects {
		if owner := metav1.GetControllerOf(object); owner != nil {
			uids = append(uids, owner.UID)
		}
	}
	return uids
}
