package changes

import (
	"time"

	"github.com/satchel-csi/satchel/internal/linux/extent"
	"github.com/satchel-csi/satchel/internal/linux/loop"
	"github.com/satchel-csi/satchel/internal/linux/tracker"
)

// tap follows the writes to an image's writable loop device, from two sources: the eBPF log, which says where each
// write goes, and the device's own counters, which show whether the log has missed any.
type tap struct {
	meter *loop.Meter
	count
	// latest has the last write for each tag since the device was last quiet. No other can be in flight.
	latest map[tracker.Tag]extent.Range
	// resumeAt skips the writes in the log that the last process had saved already.
	resumeAt tracker.Position
}

func (t *tap) disk() tracker.Disk { return tracker.Disk(t.meter.Identity.Sequence) }

func (t *tap) note(write tracker.Write) {
	t.seen += uint64(write.Length)
	t.latest[write.Tag] = write.Range
}

func (t *tap) inFlight() (blocks extent.Set) {
	for _, r := range t.latest {
		blocks.Add(r)
	}
	return blocks
}

// A write is logged before the counters show it, so they may lag behind, but not this long and for this many looks.
const longestLag, mostLagging = time.Second, 20

// trust says whether the device's counters can confirm that the log is complete.
type trust string

const (
	// blind has no log, and knows only whether the device has been written.
	blind trust = "blind"
	// unaligned waits for an idle moment, at which it can take the device's count as its baseline.
	unaligned trust = "unaligned"
	// tentative has had that moment, and waits for the baseline to pass its trial.
	tentative trust = "tentative"
	aligned   trust = "aligned"
)

// count compares the bytes in the log with the bytes that the device has completed.
type count struct {
	trust trust
	// seen is the device's count at the baseline, and all that was logged since.
	seen  uint64
	trial trial
	// lag is by how much the counters were behind at the last lagging looks, the first of which was at since.
	lag     uint64
	lagging int
	since   time.Time
}

// verdict is the result of a look at a device.
type verdict struct {
	// quiet means that every logged write is complete, and every completed write is marked or in doubt.
	quiet bool
	// doubted means that there may be writes with no mark, and miscounted that there should have been none.
	doubted, miscounted bool
}

// judge compares a reading of the device's counters with the log. before is the value that c.seen had just before that
// reading, so a difference between the two means that a write began meanwhile.
func (c *count) judge(reading loop.Reading, before uint64, now time.Time) verdict {
	still := !reading.Busy && c.seen == before
	switch c.trust {
	case blind:
		written := reading.Completed != c.seen
		c.seen = reading.Completed
		return verdict{quiet: !reading.Busy, doubted: written}
	case unaligned, tentative:
		c.align(reading.Completed, still, now)
		return verdict{quiet: c.trust == aligned, doubted: true}
	default:
	}
	if reading.Completed > c.seen || (still && c.lagsForGood(c.seen-reading.Completed, now)) {
		*c = count{trust: unaligned}
		return verdict{doubted: true, miscounted: true}
	}
	return verdict{quiet: still && reading.Completed == c.seen}
}

func (c *count) lagsForGood(lag uint64, now time.Time) bool {
	if lag == 0 || lag != c.lag {
		c.lag, c.lagging, c.since = lag, 0, now
		return false
	}
	c.lagging++
	return c.lagging >= mostLagging && now.Sub(c.since) >= longestLag
}
