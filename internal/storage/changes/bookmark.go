package changes

import (
	"crypto/rand"
	"maps"
	"slices"
	"time"

	"github.com/satchel-csi/satchel/internal/linux/extent"
	"github.com/satchel-csi/satchel/internal/volume"
)

// A bookmark is a cursor that no copy uses. It collects what one state of a backup target lacks, from one backup
// until the next. It serves that exact base and no other, and no base is ever given out twice.

// keepBookmark is longer than a month, so monthly backups use marks, and a volume that has no more is let go.
const keepBookmark = 40 * 24 * time.Hour

// The most ranges of a bookmark that are saved. A routine save can come every second, and a day's marks would make it
// slow. All of them are saved only when the image is detached or the process ends, and even that has a bound on memory.
const routineRanges, lastingRanges = 1 << 13, 1 << 21

// hasMoreRanges needs Tracker.mu.
func (c *Cursor) hasMoreRanges(than int) bool {
	for _, set := range []extent.Set{c.kept.Changed, c.fresh} {
		for range set.Ranges() {
			if than--; than < 0 {
				return true
			}
		}
	}
	return false
}

// saveBookmarks leaves to the next process the bookmarks that the routine saves have left out.
func (t *Tracker) saveBookmarks() {
	t.mu.Lock()
	watches := slices.Collect(maps.Values(t.watches))
	t.mu.Unlock()
	for _, w := range watches {
		if w.lock() {
			if w.abridged {
				w.saveUpTo(lastingRanges)
			}
			w.io.Unlock()
		}
	}
}

func (c *Cursor) isBookmark() bool { return c.consumer.bookmark != volume.Base{} }

// ResumeFromBookmark is Resume for a target that has bookmarks. The copy's rounds get a new lineage, since the
// target may hold rounds of an earlier copy from the same base.
func (c *Cursor) ResumeFromBookmark(target volume.Base) Backlog {
	c.w.t.mu.Lock()
	defer c.w.t.mu.Unlock()
	c.base, c.kept = volume.Base{Lineage: volume.Lineage(rand.Text())}, Backlog{Sweep: Fill}
	c.firstBookmark, c.lastBookmark = target, target
	if b := c.w.cursors[Consumer{Place: c.consumer.Place, bookmark: target}]; b != nil && b.isBookmark() {
		c.w.t.read()
		c.kept = b.kept.clone()
		c.kept.add(b.fresh, b.doubted)
	}
	return c.kept.clone()
}

// Bookmark follows Commit, and makes lasting marks that count from the cursor's base. Two older bookmarks of the
// target stay: the one before, in case the new base is never recorded, and the one that the copy has begun from, in
// case the backup fails or is deleted.
func (c *Cursor) Bookmark() {
	w := c.w
	if !w.lock() {
		return
	}
	defer w.io.Unlock()
	w.t.mu.Lock()
	for name, old := range w.cursors {
		wanted := name.bookmark == c.firstBookmark || name.bookmark == c.lastBookmark
		if old.isBookmark() && name.Place == c.consumer.Place && !wanted {
			old.stopExpiry()
			delete(w.cursors, name)
		}
	}
	b := &Cursor{
		w: w, consumer: Consumer{Place: c.consumer.Place, bookmark: c.base}, bookmarked: time.Now(),
		base: c.base, kept: c.kept.clone(), fresh: c.fresh.Clone(), doubted: c.doubted,
	}
	w.cursors[b.consumer], c.lastBookmark = b, c.base
	b.park()
	detached := w.tap == nil
	w.t.mu.Unlock()
	if detached && !w.flushed {
		w.flushed = flush(w.image) == nil // the marks then outlast a reboot
	}
	w.save()
}
