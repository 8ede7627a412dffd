package move

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/kube"
	"github.com/satchel-csi/satchel/internal/kube/workload"
	"github.com/satchel-csi/satchel/internal/volume"
)

// restoreWorkflow takes claims back to snapshots or backups. It fills new volumes while the pods run, stops the pods,
// and keeps the old volumes as orphans. It finds its sources in restore_sources.go, the phase Restoring is in
// restore_fill.go, and Stopping is in restore_pods.go.
type restoreWorkflow struct{ *run }

func (m *run) isRestore() bool { return m.move.Spec.Reason == v1alpha1.MoveRestore }

func (w restoreWorkflow) ofLostVolumes() bool { return w.move.Status.Restore.Lost }

// scope is the claims that have a source, and their pods. The pods' other volumes are left alone.
func (w restoreWorkflow) scope(
	ctx context.Context, first workload.Member, group workload.Group,
) (workload.Group, error) {
	switch {
	case first.Claim == nil:
		return group, volume.ErrInvalid.Errorf("%s is not the volume of a claim, so it is not restored", first.ID)
	case w.automatic() && !first.Lost():
		return group, volume.ErrInvalid.Errorf("%s is no longer lost, so it is not restored", w.nameOf(ctx, first.ID))
	}
	for _, member := range group.Members {
		needsSource := member.ID == first.ID || (first.Lost() && member.Lost() && member.Claim != nil)
		if needsSource && w.sourceOf(member) == nil {
			return group, volume.ErrInvalid.Errorf("claim %s has no source. The named claim needs one, "+
				"and so does each other lost claim of its pod, which could not start without it", member.Claim.Name)
		}
	}
	scoped := workload.Group{Node: first.Node}
	for _, source := range w.move.Spec.Sources {
		key := client.ObjectKey{Namespace: first.Claim.Namespace, Name: source.Claim}
		member, err := w.memberBeside(ctx, first, key)
		if err != nil {
			return group, err
		}
		scoped.Members = append(scoped.Members, member)
	}
	var err error
	scoped.Pods, err = w.cache().PodsOfClaims(ctx, claimsOf(scoped.Members))
	return scoped, err
}

// memberBeside returns the volume of a claim, if it can be restored in one move with the first.
func (w restoreWorkflow) memberBeside(
	ctx context.Context, first workload.Member, claim client.ObjectKey,
) (workload.Member, error) {
	id, err := imageOfClaim(ctx, w.cache(), claim)
	if err != nil {
		return workload.Member{}, err
	}
	member, err := w.movable(ctx, id)
	switch {
	case err != nil:
	case member.Claim == nil:
		err = volume.ErrNotFound.Errorf("claim %s is no longer bound to %s", claim, id)
	case member.Node != first.Node:
		err = volume.ErrInvalid.Errorf("claims %s and %s are on different nodes: restore them one after the other",
			first.Claim.Name, claim.Name)
	case member.Lost() != first.Lost():
		err = volume.ErrInvalid.Errorf("only one of the claims %s and %s is lost: restore that one first",
			first.Claim.Name, claim.Name)
	}
	return member, err
}

func claimsOf(members []workload.Member) (keys []client.ObjectKey) {
	for _, member := range members {
		keys = append(keys, client.ObjectKeyFromObject(member.Claim))
	}
	return keys
}

// sourceOf returns nil for a member whose claim the spec does not list.
func (w restoreWorkflow) sourceOf(member workload.Member) *v1alpha1.RestoreSource {
	sources := w.move.Spec.Sources
	ofMember := func(s v1alpha1.RestoreSource) bool { return s.Claim == member.Claim.Name }
	if i := slices.IndexFunc(sources, ofMember); i >= 0 {
		return &sources[i]
	}
	return nil
}

// obsolete ends a restore whose volumes were lost and are back, or the other way round. Whoever asked for it knew
// neither, and the pods must be treated differently.
func (w restoreWorkflow) obsolete(ctx context.Context, group workload.Group) (string, error) {
	switch {
	case w.ofLostVolumes() && !group.Lost():
		return "The volumes on " + w.move.Status.From + " are no longer lost, so they are not replaced", nil
	case w.ofLostVolumes():
		return w.replacementNeedless(ctx, w.API, group)
	case group.Lost():
		return "The volumes on " + w.move.Status.From + " were lost during the restore: start it again", nil
	}
	return "", nil
}

// begin needs no scheduler for volumes that stay on their node. That node says whether it has the room.
func (w restoreWorkflow) begin(_ context.Context, group workload.Group) (outcome, error) {
	status := &w.move.Status
	status.Restore.Attempt++
	if w.ofLostVolumes() || w.move.RequestedNode() != status.From {
		return w.beginChoosing(group)
	}
	status.To = status.From
	return w.prepare(), nil
}

func (w restoreWorkflow) prepare() outcome {
	return proceed(v1alpha1.MoveRestoring, "Filling new volumes on %s", w.move.Status.To)
}

// commit needs no node. The old volumes stay closed on theirs until the audit tells it that they are orphans.
func (w restoreWorkflow) commit(ctx context.Context) (outcome, error) {
	for _, img := range w.move.Status.Images {
		if err := w.noteRestoration(ctx, img); err != nil {
			return outcome{}, err
		}
	}
	return w.retireReplaced(ctx)
}

func (w restoreWorkflow) noteRestoration(ctx context.Context, img v1alpha1.MovingImage) error {
	if img.Restoration == nil {
		return nil
	}
	return kube.RetryOnConflict(ctx, func() error {
		resource, err := kube.GetImage(ctx, w.API.Live, w.servedBy(img))
		if err != nil || resource.ImageStatus().Restored != nil {
			return err
		}
		resource.ImageStatus().Restored = img.Restoration.DeepCopy()
		return w.API.Status().Update(ctx, resource)
	})
}

// undo opens the old volumes first, since pods may be waiting for them.
func (w restoreWorkflow) undo(ctx context.Context) error {
	if err := w.reopenOld(ctx); err != nil {
		return err
	}
	return w.deleteReplacements(ctx)
}

func (restoreWorkflow) keepsData() bool      { return false }
func (restoreWorkflow) discardsSource() bool { return false }

// servedBy is the id of a claim's new volume. It differs for each attempt, so a deposed leader that is still undoing
// an earlier one cannot delete the volume that the claim has got.
func (w restoreWorkflow) servedBy(img v1alpha1.MovingImage) volume.ID {
	status := w.move.Status
	name := fmt.Sprintf("restore of %s on %s by %s, attempt %d", img.ID, status.To, w.move.UID, status.Restore.Attempt)
	return volume.NewID(volume.KindVolume, name)
}

func (w restoreWorkflow) conclude(ctx context.Context) (string, error) {
	replacePods := w.replaceWaitingPods
	if w.ofLostVolumes() {
		replacePods = w.deletePodsOfLost
	}
	if err := replacePods(ctx); err != nil {
		return "", err
	}
	var sentences []string
	for _, img := range w.move.Status.Images {
		sentences = append(sentences, w.outcomeOf(img))
	}
	pods, err := w.pods(ctx)
	for _, pod := range pods {
		stranded := w.ofLostVolumes() || !workload.Mounted(pod)
		if stranded && pod.Spec.NodeName == w.move.Status.From && metav1.GetControllerOf(pod) == nil {
			sentences = append(sentences, "Pod "+pod.Name+" has no controller: delete it, and make it again")
		}
	}
	return strings.Join(sentences, ". "), err
}

func (w restoreWorkflow) outcomeOf(img v1alpha1.MovingImage) string {
	got := "has a new, EMPTY volume"
	if r := img.Restoration; r != nil {
		got = fmt.Sprintf("went back to %s, from %s", r.Instant.UTC().Format(time.RFC3339), r.From)
	}
	kept := "What it held is kept as the orphan " + img.ID
	if w.ofLostVolumes() {
		kept = "If its old disk returns, what it held is kept as the orphan " + img.ID
	}
	return fmt.Sprintf("Claim %s %s. %s", img.Claim.Name, got, kept)
}
