package cli

import (
	"context"
	"fmt"
	"sync"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/kube"
	"github.com/satchel-csi/satchel/internal/kube/workload"
	"github.com/satchel-csi/satchel/internal/volume"
)

func giveUpCommand() *cobra.Command {
	cmd := asking(connected(&cobra.Command{
		Use:   "give-up CLAIM",
		Short: "Give up on the data of a lost volume, and give its claim a new one, empty or restored",
		Long: `Stop waiting for a lost volume, and give its claim a new one on another node, so that its pod can start.
The new volume is EMPTY, unless --from names a snapshot or a backup. The pod's other lost claims get new volumes too,
and the pod is deleted by force. The command first names any standby, snapshot or backup that survives, and asks.

The volume must be Lost, as after "satchel lose node". If it has a standby, use "satchel failover" instead.

Lost:        The claim no longer has its data.
Kept:        Nothing is erased. If the disk returns, the old volume is on it as an orphan.
To go back:  Once the disk has returned, give the orphan a claim with "satchel orphans adopt".`,
		Example: "  satchel give-up data-db-1 -n shop\n  satchel give-up data-db-1 -n shop --from nightly",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: arguments(claimNames),
	}, giveUp))
	cmd.Flags().String("from", "", "fill the new volume from "+fromUsage)
	completeFlag(cmd, "from", fromCluster(volumeSnapshotNames))
	return cmd
}

func giveUp(ctx context.Context, s *session, args []string) error {
	claim, err := s.claimArgument(args[0])
	if err != nil {
		return err
	}
	resource, err := s.resourceOfClaim(ctx, claim)
	if err != nil {
		return err
	}
	left, err := s.survivorsOf(ctx, []kube.Image{resource})
	if err != nil {
		return err
	}
	s.printSurvivors(left, []kube.Image{resource})
	spec := resource.ImageSpec()
	if now := kube.AvailabilityOf(resource); now != v1alpha1.ImageLost {
		return fmt.Errorf("the volume of %s is not lost, but %s: "+
			"if it is gone for good, first run `%s lose node %s` or `%[3]s lose pool %[4]s %s`",
			claim, now, s.program, spec.Node, spec.Pool)
	}
	// An empty value, as from a variable that is not set, must not mean an empty volume.
	if s.flags.Changed("from") {
		return s.giveUpFor(ctx, claim)
	}
	const warning = "Claim %s/%s, and any other lost claim of its pod, gets a new, EMPTY volume. " +
		"If the disk of %s returns, the old data is kept as an orphan."
	if err := s.confirm(warning, s.namespace, claim, spec.Node); err != nil {
		return err
	}
	move := workload.MoveFor(workload.Member{Placed: kube.PlacedOf(resource)}, v1alpha1.MoveRecreate)
	if err := s.createOrTakeOver(ctx, move); err != nil {
		return err
	}
	return s.follow(ctx, move.Name)
}

// createOrTakeOver makes a move the operator's if Satchel has started the same one, and outwaits one that is going.
func (s *session) createOrTakeOver(ctx context.Context, wanted *v1alpha1.Move) error {
	interrupted := fmt.Errorf("interrupted: `%s moves` shows whether move %s has started", s.program, wanted.Name)
	tellOnce := sync.OnceFunc(func() { s.say("Waiting until the earlier move %s has been deleted", wanted.Name) })
	return s.poll(ctx, interrupted, func(ctx context.Context) (bool, error) {
		move := wanted.DeepCopy()
		if err := s.Create(ctx, move); !apierrors.IsAlreadyExists(err) {
			return true, err
		}
		// Without the annotation, Satchel no longer calls the move off by itself.
		byOperator := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:null}}}`, v1alpha1.AutomaticKey)
		err := s.Patch(ctx, move, client.RawPatch(types.MergePatchType, byOperator))
		if err == nil && move.DeletionTimestamp != nil {
			tellOnce()
			return false, nil
		}
		return err == nil, client.IgnoreNotFound(err)
	})
}

// giveUpFor restores a lost claim. Its pod's other lost claims are restored if their class asks for that.
func (s *session) giveUpFor(ctx context.Context, claim string) error {
	sources, err := s.askedSources(claim)
	if err != nil {
		return err
	}
	r, err := s.planRestore(ctx, sources)
	if err != nil {
		return err
	}
	for _, other := range r.alsoLost {
		other.source = v1alpha1.RestoreSource{Claim: other.claim, Kind: v1alpha1.FromNothing}
		if other.old.ImageSpec().Parameters.OnNodeLoss == string(volume.Restore) {
			other.source.Kind = v1alpha1.FromLatestBackup
		}
		r.steps = append(r.steps, other)
	}
	return s.runRestore(ctx, r)
}
