package changes

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"time"

	"github.com/satchel-csi/satchel/internal/jobs"
	"github.com/satchel-csi/satchel/internal/linux/extent"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/volume"
)

const (
	// keepParked is how long the marks of an interrupted copy wait for it to be resumed.
	keepParked = 10 * time.Minute
	// lookEvery spaces the looks for a quiet moment. To spin would take the processor from the workload.
	lookEvery = 100 * time.Microsecond
)

// Consumer names a copy's target.
type Consumer struct {
	// Place is where the target lies, such as a node and a pool. It is empty for an image that this node is creating.
	Place string
	// ID is the image that the target will be. For a copy that follows or replaces its source, it is the source's.
	ID volume.ID

	// bookmark is set on the name of a bookmark, which has no ID.
	bookmark volume.Base
}

// Cursor holds the marks of one copy: the blocks that its target lacks. New writes collect in fresh. Take moves them
// to the copy's backlog, and Commit lets go of them once the target has them durably. Each copy has a cursor of its
// own, so one that is stuck holds up no other.
type Cursor struct {
	w        *watch
	consumer Consumer

	// Tracker.mu guards the rest.

	// kept is what the target lacked at the end of round base, and all the marks that were taken since.
	base volume.Base
	kept Backlog
	// fresh and doubted are the marks that have not been taken.
	fresh   extent.Set
	doubted bool
	// expiry runs while no copy uses the cursor.
	expiry *time.Timer

	// bookmarked is when a bookmark was made.
	bookmarked time.Time
	// firstBookmark is the one that a copy has begun from, and lastBookmark the latest that it has made.
	firstBookmark, lastBookmark volume.Base
}

// Follow returns the cursor of a copy, which it makes or takes up again. The caller must call Park or Drop.
func (t *Tracker) Follow(img storage.Image, consumer Consumer) (*Cursor, error) {
	w := t.lockWatch(img, true)
	defer w.io.Unlock()
	if err := w.refresh(); err != nil {
		w.endIfUnused()
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	w.retired = false // the volume has come back to this pool
	c := w.cursors[consumer]
	if c == nil {
		c = &Cursor{w: w, consumer: consumer}
		if t.read(); w.tap != nil {
			c.fresh = w.tap.inFlight()
		}
		w.cursors[consumer] = c
	}
	c.stopExpiry()
	return c, nil
}

// Resume returns the backlog of a target that reports a base. Unless the marks count from that base
// or an earlier one, nothing is known of the target, and the backlog begins with a Fill.
func (c *Cursor) Resume(target volume.Base) Backlog {
	c.w.t.mu.Lock()
	defer c.w.t.mu.Unlock()
	if target.Includes(c.base) {
		c.base = target
	} else {
		c.base, c.kept = volume.Base{Lineage: volume.Lineage(rand.Text())}, Backlog{Sweep: Fill}
	}
	return c.kept.clone()
}

// Inherit makes the marks count from a base at which the target equals the image as it is now, which is detached.
func (c *Cursor) Inherit(base volume.Base) {
	c.w.t.mu.Lock()
	defer c.w.t.mu.Unlock()
	c.base, c.kept, c.fresh, c.doubted = base, Backlog{}, extent.Set{}, false
}

// Base is that of the target's last round.
func (c *Cursor) Base() volume.Base {
	c.w.t.mu.Lock()
	defer c.w.t.mu.Unlock()
	return c.base
}

// NextBase is the base that the target will have after its next round.
func (c *Cursor) NextBase() volume.Base { return c.Base().Next() }

// Commit is called once the target has ended a round durably. It advances the base, and forgets the marks that were
// taken, except for rest, which the target still lacks.
func (c *Cursor) Commit(rest Backlog) {
	rest = rest.clone()
	c.w.t.mu.Lock()
	defer c.w.t.mu.Unlock()
	c.base, c.kept = c.base.Next(), rest
}

// Save makes the marks outlive this process, from now on.
func (c *Cursor) Save() {
	if c.w.lock() {
		defer c.w.io.Unlock()
		c.w.save()
	}
}

// Fresh returns the marks that have not been taken, and leaves them so. They cover every logged write that has begun.
func (c *Cursor) Fresh() (changed extent.Set, doubted bool) {
	c.w.t.mu.Lock()
	defer c.w.t.mu.Unlock()
	c.w.t.read()
	return c.fresh.Clone(), c.doubted
}

// Doubted reports whether a doubt has come since the marks were last taken.
func (c *Cursor) Doubted() bool {
	c.w.t.mu.Lock()
	defer c.w.t.mu.Unlock()
	return c.doubted
}

// Pending returns at least the size of the marked blocks that no round has delivered, and whether those are all.
func (c *Cursor) Pending() (size volume.Bytes, marked bool) {
	c.w.t.mu.Lock()
	defer c.w.t.mu.Unlock()
	c.w.t.read()
	return volume.Bytes(c.kept.Changed.Size() + c.fresh.Size()), c.kept.Marked() && !c.doubted
}

// Blind reports whether the image is attached and its writes are not logged, so that each is a doubt.
func (c *Cursor) Blind() bool { return c.trusts(blind) }

// Unaligned reports whether each write is a doubt only until the image's device has been quiet.
func (c *Cursor) Unaligned() bool { return c.trusts(unaligned) || c.trusts(tentative) }

func (c *Cursor) trusts(level trust) bool {
	c.w.t.mu.Lock()
	defer c.w.t.mu.Unlock()
	return c.w.tap != nil && c.w.tap.trust == level
}

// Disprove reports a difference that no mark explains. Every copy of the image then compares hashes.
func (c *Cursor) Disprove() {
	c.w.t.mu.Lock()
	defer c.w.t.mu.Unlock()
	c.w.doubt(Disproved)
}

// Taker is a cursor, and the backlog to which its marks are added when they are taken.
type Taker struct {
	Cursor  *Cursor
	Backlog *Backlog
}

// Take waits a while for a moment at which all the images are quiet, and takes the marks at that moment, or else at
// the end. After a quiet take, the backlogs have every write up to one instant, and those writes are complete.
// After another, the writes that may be in flight are marked once more, since a read could come before their data.
func Take(ctx context.Context, patience time.Duration, takers ...Taker) (quiet bool, err error) {
	return await(ctx, patience, takers, func() {
		for _, taker := range takers {
			c := taker.Cursor
			taker.Backlog.add(c.fresh, c.doubted)
			c.kept.add(c.fresh, c.doubted)
			if c.fresh, c.doubted = (extent.Set{}), false; c.w.tap != nil {
				c.fresh = c.w.tap.inFlight()
			}
		}
	})
}

// AwaitQuiet waits like Take, but leaves the marks in the cursors. After a quiet moment, Fresh returns every write up
// to that moment, or else a doubt.
func AwaitQuiet(ctx context.Context, patience time.Duration, takers ...Taker) (quiet bool, err error) {
	return await(ctx, patience, takers, func() {})
}

// await looks at the devices until they are quiet or patience runs out. It then calls atLast without releasing
// Tracker.mu, so that no write is read from the log between the last look and atLast.
func await(ctx context.Context, patience time.Duration, takers []Taker, atLast func()) (quiet bool, err error) {
	watches := make([]*watch, len(takers))
	for i, taker := range takers {
		if watches[i] = taker.Cursor.w; !watches[i].lock() {
			return false, jobs.ErrSuperseded
		}
		err := watches[i].refresh()
		watches[i].io.Unlock()
		if err != nil {
			return false, err
		}
	}
	t, began := watches[0].t, time.Now()
	for {
		now := time.Now()
		t.mu.Lock()
		quiet = t.look(now, watches...)
		last := quiet || now.Sub(began) >= patience
		if last {
			atLast()
		}
		t.mu.Unlock()
		if last {
			return quiet, nil
		}
		if !jobs.Sleep(ctx, lookEvery) {
			return false, context.Cause(ctx)
		}
	}
}

// Park keeps the marks for a while, for a copy that may be resumed.
func (c *Cursor) Park() {
	c.w.t.mu.Lock()
	defer c.w.t.mu.Unlock()
	c.park()
}

func (c *Cursor) park() {
	keep := keepParked
	if c.w.retired {
		keep = 0
	} else if c.isBookmark() {
		keep = time.Until(c.bookmarked.Add(keepBookmark))
	}
	var expiry *time.Timer
	expiry = time.AfterFunc(keep, func() { c.dropIf(func() bool { return c.expiry == expiry }) })
	c.expiry = expiry
}

func (c *Cursor) stopExpiry() {
	if c.expiry != nil {
		c.expiry.Stop()
		c.expiry = nil
	}
}

// Drop forgets the marks. With its last cursor, an image is no longer tracked.
func (c *Cursor) Drop() { c.dropIf(func() bool { return true }) }

// dropIf calls wanted with Tracker.mu held.
func (c *Cursor) dropIf(wanted func() bool) {
	w := c.w
	if !w.lock() {
		return
	}
	defer w.io.Unlock()
	w.t.mu.Lock()
	if w.cursors[c.consumer] == c && wanted() {
		c.stopExpiry()
		delete(w.cursors, c.consumer)
	}
	w.t.mu.Unlock()
	if ended := w.endIfUnused(); !ended && w.saved {
		w.save()
	}
}

// DropParked drops the cursors that match and that no copy uses.
func (t *Tracker) DropParked(match func(source volume.ID, consumer Consumer) bool) {
	var all []*Cursor
	t.mu.Lock()
	for _, w := range t.watches {
		all = slices.AppendSeq(all, maps.Values(w.cursors))
	}
	t.mu.Unlock()
	for _, c := range all {
		if match(c.w.image.ID, c.consumer) {
			c.dropIf(func() bool { return c.expiry != nil })
		}
	}
}

// Retire drops the marks of an image that will never be live again. A copy that still runs keeps its cursor until it
// ends, but nothing is saved any more: a file of marks would outlast the image.
func (t *Tracker) Retire(img storage.Image) {
	w := t.lockWatch(img, false)
	if w == nil {
		return
	}
	defer w.io.Unlock()
	t.mu.Lock()
	w.retired = true
	for consumer, c := range w.cursors {
		if c.expiry != nil {
			c.stopExpiry()
			delete(w.cursors, consumer)
		}
	}
	t.mu.Unlock()
	if w.saved {
		w.removeSaved()
	}
	w.saved = false
	w.endIfUnused()
}

// endIfUnused needs io.
func (w *watch) endIfUnused() bool {
	w.t.mu.Lock()
	used := len(w.cursors) > 0
	w.t.mu.Unlock()
	if used {
		return false
	}
	if w.saved {
		w.removeSaved()
	}
	w.t.mu.Lock()
	defer w.t.mu.Unlock()
	w.untap()
	delete(w.t.watches, imageKey{w.image.Pool, w.image.ID})
	return true
}
