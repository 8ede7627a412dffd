package replication

import (
	"context"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/satchel-csi/satchel/internal/logs"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/storage/changes"
	"github.com/satchel-csi/satchel/internal/storage/hold"
	"github.com/satchel-csi/satchel/internal/volume"
)

const (
	// smallHold is the most changes that are copied into a hold, if they could be sent first instead.
	smallHold = 1 << 30
	// holdsAtOnce bounds the memory of the captures that are filling their holds.
	holdsAtOnce = 2
)

// Capture fixes one instant of some sources, whose targets are Archives. It returns a durable hold for each, with what
// its target lacks of that instant, for Deliver. What is too much to hold is sent first, while the workloads run.
//
// If a pool has no room for a hold, Capture sends the instant itself, finishes the targets and returns no holds.
// Unlike a snapshot, a capture keeps no source from growing, moving or being deleted. The last two make it fail.
func (e *Engine) Capture(ctx context.Context, owner hold.Owner, requests []Request) (holds []*hold.Hold, err error) {
	sources := make([]storage.Image, len(requests))
	for i, request := range requests {
		if sources[i], err = e.pools.FindLive(request.Source); err != nil {
			return nil, err
		}
	}
	job := e.captures.Start(ctx, requests[0].Target.Key(), sources, func(ctx context.Context) (err error) {
		holds, err = e.capture(ctx, requests, sources, &owner)
		if errors.Is(err, errNoRoomToHold) {
			logs.From(ctx).Info("a backup is sent before its instant is reported", zap.Error(err))
			holds, err = e.capture(ctx, requests, sources, nil)
		}
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return err
	})
	select {
	case <-job.Done():
	case <-ctx.Done():
		job.Stop(context.Cause(ctx))
	}
	err = job.Result()
	return holds, err
}

// Retire ends the captures and the mirror of a copy that will never be live again, and drops its marks. Its holds stay.
func (e *Engine) Retire(img storage.Image) {
	isRetired := func(source storage.Image) bool { return source.ID == img.ID && source.Pool == img.Pool }
	e.stopCaptures(isRetired)
	// Left to find out by itself, a mirror could sleep until the volume is back in this pool, and then go on for ever.
	if job, place := e.mirrorOf(img.ID); job != nil && isRetired(job.State.request.Sources[place]) {
		e.StopMirror(img.ID)
	}
	e.changes.Retire(img)
}

func (e *Engine) stopCaptures(match func(storage.Image) bool) {
	for _, job := range e.captures.List() {
		for _, source := range job.State {
			if match(source) {
				job.Stop(volume.ErrPrecondition.Errorf("volume %s was deleted or has left pool %q on %s, "+
					"before the instant of its backup was fixed", source.ID, source.Pool.Name(), e.pools.Node()))
			}
		}
	}
}

// capture is one attempt at Capture. If owner is nil, it makes no holds and sends the instant to the targets.
func (e *Engine) capture(
	ctx context.Context, requests []Request, sources []storage.Image, owner *hold.Owner,
) (holds []*hold.Hold, err error) {
	// Taking the locks orders this capture with Retire. An earlier Retire has finished, and a later one finds this
	// capture's job and stops it.
	err = e.withLocks(ctx, sources, volume.State.Serving, func(records []*storage.Record) (err error) {
		for _, rec := range records {
			err = errors.Join(err, e.CheckCopyable(rec))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	all := make([]*progress, len(requests))
	for i, request := range requests {
		all[i] = newProgress(request)
	}
	err = e.withCopiers(ctx, neverResumable, all, func(ctx context.Context, cs []*copier) error {
		in := &capturing{instant: e.newInstant(cs, volume.State.Serving), copiers: cs}
		defer in.closeHoldings(ctx)
		if err := in.prepare(owner); err != nil {
			return err
		}
		if err := in.approach(ctx); err != nil {
			return err
		}
		if owner == nil {
			return e.copyAndFinish(ctx, cs)
		}
		holds, err = in.fillHolds(ctx)
		return err
	})
	return holds, err
}

// capturing is the state of one attempt.
type capturing struct {
	*instant
	copiers []*copier
	// holdings has one for each member, or none if the instant is to be sent.
	holdings []*holding
	kept     bool
}

func (in *capturing) prepare(owner *hold.Owner) error {
	for _, c := range in.copiers {
		if c.archive() == nil {
			return fmt.Errorf("the target %s is no archive", c.progress.request.Target.Key().Place)
		}
		if owner != nil {
			h, err := newHolding(c, *owner)
			if err != nil {
				return err
			}
			in.holdings = append(in.holdings, h)
		}
	}
	return nil
}

func (in *capturing) closeHoldings(ctx context.Context) {
	for _, h := range in.holdings {
		h.dropDigests()
		if h.copier.session = h.archive; !in.kept {
			h.hold.Drop(ctx)
		}
	}
}

// approach sends rounds until each member's backlog fits into its hold, or rounds bring it no nearer.
func (in *capturing) approach(ctx context.Context) error {
	for least, setbacks, first := int64(volume.MaxSize), 0, true; ; first = false {
		var total int64
		sent := false
		for i, m := range in.members {
			if err := m.take(ctx); err != nil {
				return err
			}
			if first {
				m.archive().Estimate(m.dataSize(), m.backlogSize())
			}
			if in.holdTakesBacklog(i) {
				continue
			}
			for m.sweepIsDue() {
				if err := m.sweep(ctx); err != nil {
					return err
				}
				sent = true
			}
			size := m.backlog.Changed.Size()
			if size <= smallBacklog || setbacks >= maxSetbacks || in.holdTakesBacklog(i) {
				continue
			}
			total, sent = total+size, true
			if err := m.sendInRounds(ctx); err != nil {
				return err
			}
		}
		if !sent {
			return nil
		}
		if barelyShrank(total, least) {
			setbacks++
		} else if total > 0 {
			least = total
		}
	}
}

func (in *capturing) holdTakesBacklog(member int) bool {
	return in.holdings != nil && in.holdings[member].takesBacklog()
}

// backlogSize is at least the data that the backlog stands for.
func (c *copier) backlogSize() volume.Bytes {
	if !c.backlog.Marked() {
		return c.dataSize()
	}
	return min(volume.Bytes(c.backlog.Changed.Size()), c.dataSize())
}

// sendInRounds sends the marked blocks to an archive. It takes no marks in between, so all go in one ascending run.
func (c *copier) sendInRounds(ctx context.Context) error {
	for c.backlog.Changed.Size() > 0 {
		err := c.round(ctx, volume.Bulk, func(p pass) error {
			_, err := p.sendSome(ctx, &c.backlog, after(c.archive().RoundLength()))
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// fillHolds fixes the instant in the same way as for a snapshot, but writes the remaining changes to the holds instead
// of the targets.
func (in *capturing) fillHolds(ctx context.Context) ([]*hold.Hold, error) {
	for _, h := range in.holdings {
		// A hold is of no use without the stack that lies under it.
		if err := h.archive.AwaitRecorded(); err != nil {
			return nil, err
		}
		if h.copier.session = h; h.hold.Whole {
			h.copier.backlog = changes.Backlog{Sweep: changes.Fill}
		}
	}
	if err := in.holdTurns.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer in.holdTurns.Release(1)
	records, err := in.sendInstant(ctx, in.copiers)
	if err != nil {
		return nil, err
	}
	var holds []*hold.Hold
	for i, h := range in.holdings {
		if err := h.Finish(records[i]); err != nil {
			return nil, err
		}
		holds = append(holds, h.hold)
	}
	for _, c := range in.copiers {
		c.cursor.Commit(c.backlog)
		c.cursor.Bookmark()
	}
	in.kept = true
	return holds, nil
}
