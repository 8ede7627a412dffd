package replication

import (
	"context"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/satchel-csi/satchel/internal/jobs"
	"github.com/satchel-csi/satchel/internal/linux/extent"
	"github.com/satchel-csi/satchel/internal/logs"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/storage/changes"
	"github.com/satchel-csi/satchel/internal/volume"
)

const (
	// turnPoll is how often a queued round asks its target again.
	turnPoll = 200 * time.Millisecond
	// sweepRound is how long a sweep goes on before its round ends. A restart repeats no more than that.
	sweepRound = 2 * time.Second
	// quickCopy is the time for which a copy of mode Once does without saving its marks.
	quickCopy = time.Second
	// takePatience is how long a round waits for the writes in flight, which it would otherwise have to send twice.
	takePatience = 10 * time.Millisecond
	// alignPatience is how long a sweep waits for the idle moments after which the marks can be trusted.
	alignPatience = 500 * time.Millisecond
	// routineBacklog is the most that a standby's round sends without waiting for a turn among the node's transfers.
	routineBacklog = 256 << 20
)

// copier is one attempt at a copy, from the opening of its target to the closing.
type copier struct {
	*Engine
	progress *progress
	buffers  *extent.Buffers
	began    time.Time
	// source is as it was when the attempt began.
	source  storage.Image
	session Session
	cursor  *changes.Cursor
	// backlog has the marks that were taken from the cursor, and have not been sent.
	backlog changes.Backlog
	// extended is the size that this attempt has last given the target.
	extended volume.Bytes
	// delivered, if set, is called after each round that has sent data.
	delivered func()
}

func (c *copier) open(ctx context.Context) (err error) {
	c.began = time.Now()
	if c.source, err = c.pools.Find(c.progress.request.Source); err != nil {
		return err
	}
	if err := c.source.CheckPresent(); err != nil {
		return err
	}
	target := c.progress.request.Target
	if c.cursor, err = c.changes.Follow(c.source, target.Key()); err != nil {
		return err
	}
	return c.openTarget(ctx, target)
}

func (c *copier) openTarget(ctx context.Context, target Target) error {
	session, err := target.Open(ctx, c.buffers)
	if err != nil {
		return err
	}
	if c.session = session; c.archive() != nil {
		c.backlog = c.cursor.ResumeFromBookmark(session.Base())
	} else {
		c.backlog = c.cursor.Resume(session.Base())
	}
	c.progress.track(session, c.dataSize(), nil)
	return nil
}

// archive returns the session if it is one, and otherwise nil.
func (c *copier) archive() Archive {
	archive, _ := c.session.(Archive)
	return archive
}

// close closes the target. With keepMarks, a copy that has finished a round leaves its marks for the next attempt. An
// archive never needs that, because it resumes from a bookmark.
func (c *copier) close(keepMarks bool) {
	if c.session != nil {
		c.session.Close()
	}
	switch {
	case c.cursor == nil:
	case keepMarks && c.archive() == nil && c.cursor.NextBase().Round > 1:
		c.cursor.Park()
	default:
		c.cursor.Drop()
	}
}

// dataSize is at least the data that the source holds.
func (c *copier) dataSize() volume.Bytes {
	return min(c.source.Pool.Files.Allocated(c.source.ID), c.source.Spec.Size)
}

func (c *copier) taker() changes.Taker { return changes.Taker{Cursor: c.cursor, Backlog: &c.backlog} }

// take adds the latest marks to the backlog.
func (c *copier) take(ctx context.Context) error {
	if midSweep := c.backlog.Sweep != changes.NoSweep && c.backlog.Swept > 0; !midSweep && c.cursor.Unaligned() {
		if err := c.align(ctx); err != nil {
			return err
		}
	}
	_, err := changes.Take(ctx, takePatience, c.taker())
	if c.backlog.Sweep == changes.Fill && c.backlog.Swept == 0 {
		c.backlog.Begin(changes.Fill) // nothing has been read yet, so there is nothing to doubt
	}
	return err
}

// align waits for moments with no write in flight, which the change tracker needs before it trusts its log. If the
// workload leaves no such moment, align freezes the filesystem to make one. If that fails too, the copy compares
// hashes, which is slower but just as safe.
func (c *copier) align(ctx context.Context) error {
	await := func(ctx context.Context) error {
		_, err := changes.AwaitQuiet(ctx, alignPatience, c.taker())
		return err
	}
	if err := await(ctx); err != nil || !c.cursor.Unaligned() || isBlock(c.source) {
		return err
	}
	err := c.withLocks(ctx, []storage.Image{c.source}, volume.State.Serving, func(records []*storage.Record) error {
		return c.freezer.WhileFrozen(ctx, records, await)
	})
	if err != nil {
		// The source may have been sealed meanwhile, or its pool may be too full for a freeze.
		logs.From(ctx).Debug("cannot make a quiet moment for the change tracker", zap.Error(err))
	}
	return context.Cause(ctx)
}

// findOwner returns the present record of a source, unless that is no longer in charge of its image.
func (e *Engine) findOwner(source storage.Image) (storage.Image, error) {
	img, err := e.pools.FindIn(source.Pool.Name(), source.ID)
	if err == nil && !img.State.Owner() {
		err = volume.ErrPrecondition.Errorf("%s on %s is %s, and cannot be copied", img.ID, e.pools.Node(), img.State)
	}
	return img, err
}

// read opens the source afresh, since it may have grown, and an operator may have put another file in its place.
func (c *copier) read(use func(pass) error) error {
	img, err := c.findOwner(c.source)
	if err != nil {
		return err
	}
	file, err := img.Open(os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	extent.BypassCache(file)
	from := extent.Reader{File: file, Buffers: c.buffers, InOrder: c.archive() != nil}
	p := pass{from: from, to: c.session, size: int64(img.Spec.Size)}
	if local, is := c.session.(Local); is {
		p.reflinkTo = local.ReflinkFile()
	}
	return use(p)
}

// round runs work once the target grants a round, and returns when the round is durable.
func (c *copier) round(ctx context.Context, priority volume.Priority, work func(pass) error) error {
	if c.progress.request.Mode == Mirrored && c.backlog.Marked() && c.backlog.Changed.Size() <= routineBacklog {
		priority = volume.Routine
	}
	for {
		if priority == volume.Bulk && c.progress.urgent.Load() {
			priority = volume.Urgent
		}
		granted, err := c.session.Begin(c.cursor.NextBase(), priority)
		if err != nil {
			return err
		}
		if granted {
			break
		}
		if !jobs.Sleep(ctx, turnPoll) {
			return context.Cause(ctx)
		}
	}
	if c.progress.report().Phase == volume.SendQueued {
		c.progress.enter(volume.SendCopying)
	}
	before := c.session.Sent()
	err := c.read(func(p pass) error {
		if err := c.session.Extend(p.size); err != nil {
			return err
		}
		c.extended = volume.Bytes(p.size)
		return work(p)
	})
	if err == nil {
		err = c.progress.sending(c.session.End)
	}
	if err != nil {
		return err
	}
	c.cursor.Commit(c.backlog)
	if c.delivered != nil && c.session.Sent() > before {
		c.delivered()
	}
	if c.archive() != nil {
		c.cursor.Bookmark()
	} else if c.progress.request.Mode != Once || time.Since(c.began) > quickCopy {
		c.cursor.Save()
	}
	return nil
}

// fill goes on with the backlog's Fill sweep, for the length of one round.
func (c *copier) fill(ctx context.Context, p pass) error {
	p.gentle = true
	enough := after(sweepRound)
	if archive := c.archive(); archive != nil {
		enough = after(archive.RoundLength())
	}
	err := c.progress.sending(func() error { return p.fill(ctx, &c.backlog, enough) })
	if err == nil && c.backlog.Sweep == changes.NoSweep {
		c.progress.filled()
	}
	return err
}

// after returns a function that reports whether some time has passed since this call.
func after(length time.Duration) func() bool {
	began := time.Now()
	return func() bool { return time.Since(began) > length }
}

// sendChanged sends the marked blocks of the backlog.
func (c *copier) sendChanged(ctx context.Context, p pass) error {
	p.gentle = true
	return c.progress.sending(func() error { return p.sendChanged(ctx, &c.backlog) })
}

// withLocks runs work with the locks of some sources held, whose states must be admitted.
func (e *Engine) withLocks(
	ctx context.Context, sources []storage.Image, admits func(volume.State) bool, work func([]*storage.Record) error,
) error {
	ids := make([]volume.ID, len(sources))
	for i, source := range sources {
		ids[i] = source.ID
	}
	held, err := storage.LockEach(ctx, ids, e.pools.Await)
	if err != nil {
		return err
	}
	defer held.Unlock()

	records := make([]*storage.Record, len(sources))
	for i, source := range sources {
		if records[i], err = held[source.ID].Find(); err == nil && !admits(records[i].State) {
			_, err = held[source.ID].FindLive() // for its refusal
		}
		if err != nil {
			return err
		}
		// After a move between two pools of this node, the live image is another file than the one that was read.
		if records[i].Pool != source.Pool {
			return jobs.ErrSuperseded
		}
	}
	return work(records)
}
