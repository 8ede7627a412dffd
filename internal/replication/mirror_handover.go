package replication

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/satchel-csi/satchel/internal/jobs"
	"github.com/satchel-csi/satchel/internal/logs"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/storage/pool"
	"github.com/satchel-csi/satchel/internal/volume"
)

// StandbyMove is a caller's view of a volume's move to its own standby.
type StandbyMove struct {
	mirror *mirror
	of     *progress
}

// HandToStandby begins or joins a volume's move to its standby. The move is complete once
// every volume of the set is sealed, and lasts until a request raises the generation of one.
func (e *Engine) HandToStandby(id volume.ID, pace Pace) (StandbyMove, error) {
	job, i := e.mirrorOf(id)
	if job == nil {
		return StandbyMove{}, volume.ErrUnavailable.Errorf("the standby of %s is not being kept in step just now", id)
	}
	m := job.State
	moving := m.moving()
	if moving == nil {
		m.restart(func() {
			for _, source := range m.request.Sources[len(m.handover):] {
				m.handover = append(m.handover, m.newProgress(source.Image))
			}
			moving, m.problem = m.handover, nil
		})
	}
	moving[i].raise(pace)
	return StandbyMove{mirror: m, of: moving[i]}, nil
}

func (m *mirror) moving() []*progress {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.handover
}

// Done is closed when the move is complete.
func (s StandbyMove) Done() <-chan struct{} { return s.of.complete }

// PhaseChanged is closed when the move enters its next phase.
func (s StandbyMove) PhaseChanged() <-chan struct{} { return s.of.phaseChanged() }

// Report says how far the move has come, and why the last attempt has failed if none has succeeded since.
func (s StandbyMove) Report() (volume.Progress, error) {
	now := s.of.report()
	s.mirror.mu.Lock()
	defer s.mirror.mu.Unlock()
	return now, s.mirror.problem
}

// handOver moves the sources to their standbys. It keeps sending while the workloads stop, sends the last changes from
// the sealed sources, and then waits until the controller completes or aborts the move.
func (r *mirrorRun) handOver(ctx context.Context) error {
	if err := r.connect(ctx); err != nil {
		return err
	}
	sealing, stop := context.WithCancel(ctx)
	defer stop()
	sealers, sealing := errgroup.WithContext(sealing)
	last := make([]volume.Image, len(r.copiers))
	followers := make([]*follower, len(r.copiers))
	sealed := make(chan struct{})
	for i, c := range r.copiers {
		followers[i] = c.newFollower(sealed)
		sealers.Go(func() error {
			img, err := c.awaitSeal(logs.With(sealing, zap.String("source", string(c.source.ID))))
			last[i] = img.Image
			return err
		})
	}
	var sealErr error
	go func() {
		sealErr = sealers.Wait()
		close(sealed)
	}()
	defer func() {
		stop()
		<-sealed
	}()

	if err := r.stayClose(ctx, followers, sealed); err != nil {
		return err
	}
	if sealErr != nil {
		return sealErr
	}
	if err := r.sendLast(ctx, followers, last); err != nil {
		return err
	}
	// The sources are about to become standbys, or to be unsealed.
	for r.sleep(ctx, r.interval()) {
		if _, err := r.records(); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// stayClose runs until the sources are sealed. It commits instants at the usual interval, and sends extra rounds in
// between, so that little is left for the pause.
func (r *mirrorRun) stayClose(ctx context.Context, followers []*follower, sealed <-chan struct{}) (err error) {
	for due := time.Now(); !jobs.IsClosed(sealed); {
		if r.sources, err = r.records(); err != nil {
			return err
		}
		// A pod that is stopping should not find a search for an instant in the way of its last round.
		stopping := slices.ContainsFunc(r.moves, (*progress).isFinal) && r.committed != nil
		if overdue := time.Since(due); overdue >= 0 && (!stopping || overdue > r.interval()) {
			due, err = r.advance(ctx)
			if _, refused := errors.AsType[refusal](err); refused {
				due = time.Now().Add(r.interval()) // the move needs no instant but the last
			} else if err != nil {
				return err
			}
		}
		if scrubbed, err := r.scrubNow(ctx); err != nil {
			return err
		} else if scrubbed {
			continue
		}
		rest := roundEvery
		for _, f := range followers {
			if f.cursor.Blind() {
				f.progress.enter(volume.SendCaughtUp) // no round would shorten the pause
				continue
			}
			own, err := r.step(ctx, f)
			if err != nil {
				return err
			}
			rest = min(rest, own)
		}
		followers[0].rest(rest)
	}
	return nil
}

func (r *mirrorRun) step(ctx context.Context, f *follower) (rest time.Duration, err error) {
	if err := f.take(ctx); err != nil {
		return 0, err
	}
	if !f.backlog.Empty() {
		r.markOutOfStep()
	}
	return f.step(ctx)
}

// scrubNow goes on at full speed with the scrub of a standby that has never had one, and reports whether there was any.
func (r *mirrorRun) scrubNow(ctx context.Context) (bool, error) {
	neverScrubbed := func(i int) bool { return !r.everScrubbed(i) }
	if r.sweeping() || (!r.scrub.running() && !r.beginScrub(neverScrubbed)) {
		return false, nil
	}
	for _, p := range r.moves {
		p.enter(volume.SendVerifying)
	}
	began := time.Now()
	return true, r.scrubStride(ctx, func() bool { return time.Since(began) > sweepRound })
}

// sendLast makes the standbys equal the sealed sources, and commits that as the last instant.
func (r *mirrorRun) sendLast(ctx context.Context, followers []*follower, sealed []volume.Image) (err error) {
	for again := true; again; {
		for _, f := range followers {
			for f.still = true; ; {
				if _, err := r.step(ctx, f); err != nil {
					return err
				}
				if size, marked := f.cursor.Pending(); f.backlog.Empty() && size == 0 && marked {
					break
				}
			}
		}
		if again, err = r.scrubNow(ctx); err != nil {
			return err
		}
	}
	at := time.Now()
	if err := r.commit(sealed, at, true); err != nil {
		return err
	}
	r.markInStep(ctx, at)
	for _, c := range r.copiers {
		if err := c.leaveBase(); err != nil {
			return err
		}
	}
	for _, p := range r.moves {
		p.enter(volume.SendComplete)
	}
	return nil
}

// leaveBase durably records the standby's base on the sealed source's file. That proves the standby to have all of the
// data. Only with this proof may the old source become the new standby, and the two then need no comparison.
// If the base cannot be written, as on a full disk, the move goes on. The controller then makes a new standby.
func (c *copier) leaveBase() error {
	file, err := c.source.Open(os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	sealed := pool.Incoming{File: file}
	return c.source.Pool.Explain(errors.Join(sealed.BeginRound(c.cursor.Base()), sealed.EndRound(), file.Sync()))
}

// Inherit is for a standby that is about to become live in a handover. Its marks
// then count from the base that the old owner has, which is to be its standby.
func (e *Engine) Inherit(img storage.Image, base volume.Base) {
	e.Unmirror(img.ID)
	cursor, err := e.changes.Follow(img, StandbyKey(img.ID))
	if err != nil {
		return // the two copies will compare hashes
	}
	cursor.Inherit(base)
	cursor.Save()
	cursor.Park()
	// The old owner has compared the two. When it did so is not known here, so the next scrub is due at once.
	img.Pool.Files.MarkScrubbed(img.ID, pool.Scrub{Lineage: base.Lineage})
}
