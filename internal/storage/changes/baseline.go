package changes

import "time"

// From the end of a write until the kernel counts it, which can take milliseconds, its device looks idle. A baseline
// that is taken then is too low, and the next look may agree with it for the same reason: under a steady writer on
// btrfs, about one in three does. The error is found later, but costs a comparison of the whole image. So a baseline is
// trusted only once one of these is reached.
const (
	// enoughMoments is the number of idle moments that agree with it, with writes in between.
	enoughMoments = 16
	// enoughIdle is the length of a single such moment.
	enoughIdle = 10 * time.Millisecond
	// longestTrial counts from the first look. After it, one moment that agrees will do: a device that is seldom idle
	// would otherwise be frozen, or keep its copies comparing hashes.
	longestTrial = 200 * time.Millisecond
)

// align takes a baseline, and then tests it. A count below the log says nothing against it: a write is not counted yet.
func (c *count) align(completed uint64, still bool, now time.Time) {
	if c.trial.began.IsZero() {
		c.trial.began = now
	}
	switch {
	case !still:
	case c.trust == unaligned, completed > c.seen, c.lagsForGood(c.seen-completed, now):
		c.trust, c.seen, c.lag = tentative, completed, 0
		c.trial.restart(completed)
	case completed == c.seen && c.trial.confirm(completed, now):
		c.trust = aligned
	}
}

// trial is the evidence that a baseline, the device's count from which the log is summed, lacks no write.
type trial struct {
	// began is the time of the first look for a baseline.
	began   time.Time
	moments int
	// completed is the device's count at the latest idle moment.
	completed uint64
	// idleSince is the time of that moment's second look. The time of a look is from before its reading, so the first
	// may be from before the moment.
	idleSince time.Time
}

// restart drops the evidence, for a new baseline.
func (t *trial) restart(baseline uint64) { *t = trial{began: t.began, completed: baseline} }

// confirm notes a look at an idle device whose count agrees with the log, and reports whether that is evidence enough.
func (t *trial) confirm(completed uint64, now time.Time) bool {
	switch {
	case completed != t.completed:
		t.moments++
		t.completed, t.idleSince = completed, time.Time{}
		return t.moments >= enoughMoments || now.Sub(t.began) >= longestTrial
	case t.idleSince.IsZero():
		t.idleSince = now
	}
	return now.Sub(t.idleSince) >= enoughIdle
}
