package standby

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/cluster/move/destination"
	"github.com/satchel-csi/satchel/internal/kube"
	"github.com/satchel-csi/satchel/internal/placement"
	"github.com/satchel-csi/satchel/internal/placement/scout"
	"github.com/satchel-csi/satchel/internal/volume"
)

// candidate is a node that has room for a set, and how well it suits the set's pods.
type candidate struct {
	kube.Host
	barred, sameZone bool
	dislike          int
	room             volume.Bytes
}

// byTier prefers a node on which the pods could start, and among those, one in another zone.
func byTier(a, b candidate) int {
	rank := func(flaw bool) int {
		if flaw {
			return 1
		}
		return 0
	}
	return cmp.Or(rank(a.barred)-rank(b.barred), rank(a.sameZone)-rank(b.sameZone))
}

func bestFirst(a, b candidate) int {
	return cmp.Or(byTier(a, b), a.dislike-b.dislike, cmp.Compare(b.room, a.room), cmp.Compare(a.Name, b.Name))
}

// crowdedLast goes through ordered candidates, and holds each crowded one back until the others of its tier have had
// their turn. It asks about no more nodes than its caller takes.
func crowdedLast(ordered []candidate, crowded func(*corev1.Node) bool) iter.Seq[candidate] {
	return func(yield func(candidate) bool) {
		var held []candidate
		for i, c := range ordered {
			if crowded(c.Node) {
				held = append(held, c)
			} else if !yield(c) {
				return
			}
			if next := ordered[i+1:]; len(next) > 0 && byTier(c, next[0]) == 0 {
				continue
			}
			for ; len(held) > 0; held = held[1:] {
				if !yield(held[0]) {
					return
				}
			}
		}
	}
}

// search returns the best node for a new standby that is free of the present one's defect. If there is none, the
// result has no name, and t.nowhere says why.
func (t *turn) search(ctx context.Context, why defect) (kube.Host, error) {
	if why == full {
		t.fullAt[t.keeper.Name] = t.Clock.Now()
	}
	hosts, err := kube.ListHosts(ctx, t.API)
	if err != nil {
		return kube.Host{}, err
	}
	excluded, open := scout.Exclusions{}, map[string]kube.Host{}
	for _, host := range hosts {
		if reason := t.unfit(host); reason != "" {
			excluded.Add(host.Name, reason)
		} else if why != sameZone || zoneOf(host) != zoneOf(t.owner) {
			open[host.Name] = host
		}
	}
	candidates, err := t.rank(ctx, open, excluded)
	if err != nil {
		return kube.Host{}, err
	}
	for c := range candidates {
		// A standby that works is not given up for one on a node that is closed to the pods.
		if c.barred && (why == sameZone || why == otherPool) {
			break
		}
		reason := t.probe(ctx, c.Host)
		if reason == "" {
			return c.Host, nil
		}
		excluded.Add(c.Name, reason)
	}
	t.nowhere = excluded.String()
	return kube.Host{}, nil
}

// unfit says why a node cannot keep the set's standby, whatever its pods.
func (t *turn) unfit(host kube.Host) string {
	const shunFor = 2 * time.Minute
	var specs []volume.Spec
	for _, m := range t.set {
		specs = append(specs, m.Spec)
	}
	switch {
	case host.Name == t.owner.Name:
		return "it has the volume"
	case host.Name == t.keeper.Name:
		return "it has the standby that is to be replaced"
	case !host.Up() || host.Storage.Status.Address == "":
		return "not ready, or without Satchel"
	case !host.Storage.Status.Can(v1alpha1.AbilityStandby):
		return "its release of Satchel does not support standbys"
	case kube.Vacating(host.Node):
		return "being drained"
	case t.set.any(func(m member) bool { return occupied(m.spec(), host.Name) }):
		return "an earlier copy has yet to be removed from it"
	case t.Clock.Since(t.fullAt[host.Name]) < shunFor:
		return "it was full a moment ago"
	}
	if err := placement.FitsAll(host.Offer(), specs); err != nil {
		return err.Error()
	}
	return ""
}

// occupied reports whether a node holds a copy that a move or the collector has yet to deal with.
// A partial copy in the volume's pool is not one: the standby goes on from it.
func occupied(spec *v1alpha1.ImageSpec, node string) bool {
	return slices.ContainsFunc(spec.Copies, func(c v1alpha1.Copy) bool {
		usable := (c.Role == v1alpha1.CopyPartial && c.Pool == spec.Pool) || spec.StandbyIn(c.Node, c.Pool)
		return c.Node == node && !usable
	})
}

// rank orders the open nodes, and excludes those that could never run the pods.
func (t *turn) rank(
	ctx context.Context, open map[string]kube.Host, excluded scout.Exclusions,
) (iter.Seq[candidate], error) {
	if len(open) == 0 {
		return slices.Values([]candidate{}), nil
	}
	outlook, err := destination.Foresee(ctx, t.API, t.Clock.Now(), t.set.group(), slices.Collect(maps.Keys(open)))
	if err != nil {
		return nil, err
	}
	var candidates []candidate
	for name, host := range open {
		if reason := outlook.Never[name]; reason != "" {
			excluded.Add(name, reason)
			continue
		}
		candidates = append(candidates, candidate{
			Host: host, barred: outlook.Barred[name] != "",
			sameZone: zoneOf(host) == zoneOf(t.owner), dislike: outlook.Dislikes[name].Weight,
			room: placement.Room(host.Offer(), t.set[0].Spec),
		})
	}
	slices.SortFunc(candidates, bestFirst)
	return crowdedLast(candidates, outlook.Crowded), nil
}

// probe asks a node itself why it could not keep the standby. A complete copy that no resource lists may be an old
// owner's, with writes that were never sent. It must not become a standby, so the audit has to quarantine it first.
func (t *turn) probe(ctx context.Context, host kube.Host) string {
	const silent = "it does not answer"
	node, err := t.Connect(ctx, volume.NodeName(host.Name))
	if err != nil || t.reportOf(ctx, host).err != nil {
		return silent
	}
	for _, m := range t.set {
		held, err := node.Get(ctx, m.ID)
		pool := m.poolOn(host.Name)
		usable := string(held.Spec.Pool) == pool && (held.State.Inbound() || m.spec().StandbyIn(host.Name, pool))
		switch {
		case errors.Is(err, volume.ErrNotFound):
		case errors.Is(err, volume.ErrUnavailable):
			return silent
		case err != nil || !usable:
			return "it holds an old copy of the volume, which has yet to become an orphan"
		}
	}
	return ""
}
