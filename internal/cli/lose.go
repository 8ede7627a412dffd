package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/kube"
	"github.com/satchel-csi/satchel/internal/volume"
)

const aboutLoss = `Each claim then follows the onNodeLoss of its class:

  wait       It waits for the disk. "satchel failover", "restore" and "give-up" end the wait.
  failover   It goes on with its standby, and loses the last seconds of writes.
  restore    It goes back to its latest backup, and loses what was written since.
  recreate   It gets a new, EMPTY volume.

The command first lists the claims with what happens to each, and asks.

Lost:        What that list says. Snapshots on the disk are out of reach until it returns.
Kept:        Nothing is erased. If the disk returns, the volumes that were replaced are on it as orphans.
`

func loseCommand() *cobra.Command {
	return parent("lose", "Declare a node or a pool lost, so that its claims can go on elsewhere",
		loseNodeCommand(), losePoolCommand())
}

func loseNodeCommand() *cobra.Command {
	return asking(connected(&cobra.Command{
		Use:   "node NODE",
		Short: "Declare a node lost that is not ready and will not come back soon",
		Long: `Declare a node lost that is not ready and will not come back soon. A drain of it can then end.
Make sure first that the machine is off: pods whose volumes are replaced are deleted by force, and start elsewhere.

` + aboutLoss +
			`To go back:  Start the node, and remove its out-of-service taint if it has one. Claims that have waited then go on
             by themselves. For the others, see "satchel orphans".`,
		Example: "  satchel volumes --node node-2    # what it holds\n  satchel lose node node-2",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: arguments(nodeNames),
	}, loseNode))
}

func losePoolCommand() *cobra.Command {
	cmd := asking(connected(onPool(&cobra.Command{
		Use:   "pool NODE POOL",
		Short: "Declare one disk of a node lost",
		Long: `Declare one disk of a node lost. If the disk has been swapped, this means the old one, and the new one stays
in service. If the disk can still be read, first move its volumes off with "satchel evacuate NODE --pool POOL".

` + aboutLoss +
			`To go back:  Put the disk in, and run "satchel pool open". For claims that did not wait, see "satchel orphans".`,
		Example: "  satchel lose pool node-2 default",
	}), func(ctx context.Context, s *session, args []string) error {
		return s.losePool(ctx, nodeNamed(args[0]), args[1], s.flag("id"))
	}))
	cmd.Flags().String("id", "", "the `IDENTITY` of the disk that is there now, to declare it lost after an earlier one")
	return cmd
}

func loseNode(ctx context.Context, s *session, args []string) error {
	host, err := s.host(ctx, nodeNamed(args[0]))
	if err != nil {
		return err
	}
	if host.Up() {
		return fmt.Errorf("%s is ready, so it is not lost: "+
			"drain it, or declare one of its disks lost with `%s lose pool`", host.Name, s.program)
	}
	images, err := s.imagesOn(ctx, host.Name)
	if err == nil {
		err = s.confirmLoss(ctx, host.Name, images, "Make sure that the machine is off.")
	}
	if err == nil {
		err = s.editNode(ctx, host.Name, func(spec *v1alpha1.StorageNodeSpec) { spec.Lost = true })
	}
	if err == nil {
		s.say("%s is declared lost. To follow its claims: %s volumes -A --watch", host.Name, s.program)
		s.awaitLossMarks(ctx, images)
	}
	return err
}

// losePool declares a disk lost. If volumes name an earlier disk of the pool, that one is meant, and not the new
// disk that has the pool's name now.
func (s *session) losePool(ctx context.Context, node, pool, id string) error {
	host, err := s.host(ctx, node)
	if err != nil {
		return err
	}
	images, err := s.imagesOn(ctx, node)
	if err != nil {
		return err
	}
	images = slices.DeleteFunc(images, func(r kube.Image) bool { return r.ImageSpec().Pool != pool })
	present := host.Pool(pool).ID
	onPresent := func(r kube.Image) bool { return r.ImageSpec().PoolID == present }
	gone := slices.DeleteFunc(slices.Clone(images), onPresent)
	var ids []string
	switch {
	case id == "" && len(gone) > 0:
		images = gone
		for _, resource := range gone {
			ids = append(ids, resource.ImageSpec().PoolID)
		}
	case present == "":
		return errNoPool(host, pool)
	case id != "" && id != present:
		return fmt.Errorf("pool %q on %s has the identity %s, not %q", pool, node, present, id)
	case id == "" && slices.ContainsFunc(host.Storage.Spec.LostPools, func(lost string) bool { return lost != present }):
		// A repeated command must not mistake the new disk for the old one.
		return fmt.Errorf("an earlier disk of %s is declared lost already: "+
			"if you mean the one that is pool %q now, add --id %s", node, pool, present)
	default:
		ids, images = []string{present}, slices.DeleteFunc(images, func(r kube.Image) bool { return !onPresent(r) })
	}
	if err := s.confirmLoss(ctx, fmt.Sprintf("Pool %q on %s", pool, node), images, ""); err != nil {
		return err
	}
	err = s.editNode(ctx, node, func(spec *v1alpha1.StorageNodeSpec) { spec.LostPools = union(spec.LostPools, ids...) })
	if err == nil {
		s.say("pool %q on %s, with identity %s, is declared lost", pool, node, strings.Join(union(ids), " and "))
		s.awaitLossMarks(ctx, images)
	}
	return err
}

// markPatience is short, since the declaration holds without the marks.
const markPatience = 5 * time.Second

// awaitLossMarks lets the controller mark images as lost, so that the next command of a script finds them so.
func (s *session) awaitLossMarks(ctx context.Context, images []kube.Image) {
	ctx, cancel := context.WithTimeout(ctx, markPatience)
	defer cancel()
	disks := map[string]string{}
	for _, resource := range images {
		disks[resource.GetName()] = resource.ImageSpec().PoolID
	}
	unmarked := func(resource kube.Image) bool {
		disk, declared := disks[resource.GetName()]
		return declared && resource.ImageSpec().PoolID == disk && !isLost(resource)
	}
	err := s.poll(ctx, context.DeadlineExceeded, func(ctx context.Context) (bool, error) {
		now, err := kube.ListImages(ctx, s, volume.Kinds())
		return !slices.ContainsFunc(now, unmarked), err
	})
	if err != nil {
		s.say("Its volumes are not marked as lost yet. If that lasts, run `%s doctor`.", s.program)
	}
}
