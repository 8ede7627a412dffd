package describe

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/cli/nodes"
	"github.com/satchel-csi/satchel/internal/cli/standbys"
	"github.com/satchel-csi/satchel/internal/kube"
	"github.com/satchel-csi/satchel/internal/volume"
)

// volumeOf is what a resource says by itself.
func volumeOf(resource kube.Image) *Volume {
	placed, spec, status := kube.PlacedOf(resource), resource.ImageSpec(), resource.ImageStatus()
	v := &Volume{
		ID: placed.ID, Name: placed.Name, State: spec.State, Source: cmp.Or(spec.Source, spec.Backup),
		Created: cmp.Or(placed.Created, resource.GetCreationTimestamp().Time).UTC(),
		Node:    placed.Node, Pool: placed.Spec.Pool, Size: placed.Spec.Size, Availability: kube.AvailabilityOf(resource),
		Parameters: spec.Parameters, Copies: spec.Copies, LastFailover: status.LastFailover, Restored: status.Restored,
		spec: placed.Spec,
	}
	// A copy whose class names no sector size has that of its source, which only its node knows.
	if v.Source == "" {
		v.spec.SectorSize = cmp.Or(v.spec.SectorSize, volume.SectorSize)
	}
	if meta.IsStatusConditionFalse(status.Conditions, v1alpha1.ImageHealthy) {
		v.Health = v1alpha1.Health(meta.FindStatusCondition(status.Conditions, v1alpha1.ImageHealthy).Reason)
	} else if v.Availability == v1alpha1.ImageOnline {
		v.Health = v1alpha1.ImageOK
	}
	if c := meta.FindStatusCondition(status.Conditions, v1alpha1.VolumeIOLimited); c != nil {
		v.LimitsEnforced = new(c.Status == metav1.ConditionTrue)
	}
	return v
}

func (q *inquiry) addVolume(ctx context.Context, pv *corev1.PersistentVolume) {
	v, only := volumeOf(q.resource), []kube.Image{q.resource}
	q.Volume, v.Source = v, q.names.Of(v.Source)
	if pv != nil {
		v.ReclaimPolicy = pv.Spec.PersistentVolumeReclaimPolicy
	}
	if q.claim != nil {
		v.OnDrain = kube.OnDrainOf(q.claim)
	}
	use := nodes.AskUse(ctx, q, q.Config, only)
	v.Used, v.UsedNow = use.Of(q.resource, len(q.pods) > 0), use.Has(v.ID)
	if on, attached := use.WriteThrough[v.ID]; attached {
		v.WriteThrough = &on
	}
	v.Standby = standbys.Ask(ctx, q, q.Config, only).Of(q.resource)
	q.noteState()
	q.noteConditions()
	q.noteStandby()
}

func (q *inquiry) noteState() {
	switch spec := q.resource.Spec; {
	case spec.State == v1alpha1.ImageOrphaned:
		remedy := "To delete it, run " + q.run("orphans delete %s", q.resource.Name) + "."
		if spec.OrphanReason != v1alpha1.OrphanPartial {
			remedy = "To use it, run " + q.run("orphans adopt %s CLAIM", q.resource.Name) + ". " + remedy
		}
		message := fmt.Sprintf("It is an orphan (%s)", spec.OrphanReason)
		if spec.Claim != nil {
			message += fmt.Sprintf(", and was the volume of claim %s/%s", spec.Claim.Namespace, spec.Claim.Name)
		}
		q.note(Problem{Reason: "Orphaned", Message: message, Remedy: remedy})
	case spec.State == v1alpha1.ImageDeleting || spec.State == v1alpha1.ImageTombstone:
		message := "It is deleted, and its data is removed once its disk on " + spec.Node + " can be reached"
		q.note(Problem{Reason: string(spec.State), Message: message, Harmless: true})
	case q.claim == nil:
		q.note(Problem{Reason: "Unbound", Message: "No claim has the volume: it is new, or retained", Harmless: true})
	}
}

// noteConditions adds a remedy where the controller's message has none.
func (q *inquiry) noteConditions() {
	v := q.Volume
	remedies := map[v1alpha1.Availability]string{
		v1alpha1.ImageNodeNotReady: fmt.Sprintf("Bring %s back, and the volume works again. If it is gone for good, run %s.",
			v.Node, q.run("lose node %s", v.Node)),
		v1alpha1.ImagePoolUnusable: fmt.Sprintf("Mount or repair the disk, then delete Satchel's pod on %s. "+
			"If the disk is dead, run %s.", v.Node, q.run("lose pool %s %s", v.Node, v.Pool)),
	}
	for _, kind := range []string{v1alpha1.ImageAvailable, v1alpha1.ImageHealthy, v1alpha1.VolumeIOLimited} {
		if conditions := q.resource.Status.Conditions; meta.IsStatusConditionFalse(conditions, kind) {
			c := meta.FindStatusCondition(conditions, kind)
			q.note(Problem{Reason: c.Reason, Message: c.Message, Remedy: remedies[v1alpha1.Availability(c.Reason)]})
		}
	}
}

func (q *inquiry) noteStandby() {
	standby := q.Volume.Standby
	if standby == nil {
		return
	}
	if standby.Fenced {
		q.note(Problem{
			Reason: "Fenced", Message: "Its writes wait, because its node reaches neither its standby nor the API server",
			Remedy: "Repair the node's network, or run " + q.run("failover %s", q.subject()) + ".",
		})
	}
	remedies := map[v1alpha1.StandbyState]string{
		v1alpha1.StandbyUnplaced:    "Make room on another node on which the pod can run: see " + q.run("pools") + ".",
		v1alpha1.StandbyBehind:      "Check the network between the two nodes, and the standby's disk.",
		v1alpha1.StandbyUnreachable: "Bring " + standby.Node + " back. Otherwise another node gets a standby after a while.",
	}
	if !standby.Ready() {
		message := strings.TrimSuffix(cmp.Or(standby.Message, "The standby is not ready"), ".")
		if standby.Problem != "" && !strings.Contains(message, standby.Problem) {
			message += ": " + standby.Problem
		}
		q.note(Problem{
			Reason: "Standby" + string(standby.State), Message: message, Remedy: remedies[standby.State],
			Harmless: standby.State == v1alpha1.StandbyFilling && standby.Problem == "",
		})
	}
}

func (q *inquiry) addNode(ctx context.Context) error {
	v := q.Volume
	host, err := kube.GetHost(ctx, q, string(v.Node))
	if err != nil {
		return err
	}
	v.NodeState = host.State()
	for _, pool := range kube.StatusOf(host.Storage).Pools {
		if pool.Name == v.Pool && string(pool.ID) == q.resource.Spec.PoolID {
			if v.PoolState = host.PoolState(pool); host.Up() && pool.Problem == "" {
				v.PoolFree = &pool.Free
			}
		}
	}
	// The controller marks the volume, and may be down together with the node.
	if now, message := host.Availability(&q.resource.Spec); v.Availability == v1alpha1.ImageOnline &&
		now != v.Availability && q.resource.Spec.PoolID != "" {
		v.Availability, v.Health = now, ""
		remedy := "The controller has not acted on that yet. If this lasts, run " + q.run("doctor") + "."
		q.Problems = append([]Problem{{Reason: string(now), Message: message, Remedy: remedy}}, q.Problems...)
	}
	return nil
}

// Local describes a volume of a standalone driver, which knows nothing of claims, pods and schedules.
func Local(overview volume.Overview, held volume.ImageHealth) *Report {
	node := overview.Node.Name
	v := volumeOf(kube.ResourceOf(volume.Placed{Image: held.Image, Node: node}))
	r := &Report{Problems: []Problem{}, Volume: v, standalone: true}
	v.Used, v.UsedNow, v.spec.SectorSize = &held.Used, true, cmp.Or(held.Contents.SectorSize, held.Spec.SectorSize)
	if held.State.Incoming() {
		v.State = v1alpha1.ImageCreating
	} else if held.State.Serving() {
		v.State = v1alpha1.ImageReady
	}
	for _, pool := range overview.Node.Pools {
		if pool.Name == v.Pool {
			if v.PoolState = kube.StateOfPool(pool); pool.Problem == "" {
				v.PoolFree = &pool.Free
			}
		}
	}
	if health := held.Health; health.Reason != "" {
		v.Health = v1alpha1.Health(health.Reason)
		remedy := fmt.Sprintf("Make sure that the disk of pool %q works and has space, and read the kernel's log.", v.Pool)
		r.note(Problem{Reason: string(health.Reason), Message: health.Detail, Remedy: remedy})
	}
	if held.Spec.Limits.Any() {
		v.LimitsEnforced = new(held.LimitsProblem == "")
	}
	if held.LimitsProblem != "" {
		r.note(Problem{
			Reason: string(v1alpha1.IOLimitsNotEnforced), Message: "Its I/O limits are not enforced: " + held.LimitsProblem,
		})
	}
	for _, other := range overview.Images {
		if other.ID.Kind() == volume.KindSnapshot && other.Source == held.ID {
			state := cmp.Or(string(other.Health.Reason), string(v1alpha1.ImageReady))
			if other.State.Incoming() {
				state = string(v1alpha1.ImageCreating)
			}
			r.Snapshots = append(r.Snapshots,
				Snapshot{ID: other.ID, Name: other.Name, Node: node, State: state, Created: other.Created})
		}
	}
	oldestFirst(r.Snapshots, Snapshot.taken)
	return r
}
