package changes

import "time"

// From the end of a write until the kernel counts it, which can take milliseconds, its device looks idle. A baseline
// that is taken then is too low, and the next look may agree with it for the same reason: under a steady writer on
// btrfs, about one in three does. The error is found later, but costs a comparison of the whole image. So a baseline is
// trusted only once one of these is reached.
const (
	// enoughMoments is the number of quiet moments that agree with it, with writes in between.
	enoughMoments = 16
	// enoughIdle is the length of a single such moment.
	enoughIdle = 10 * time.Millisecond
	// longestTrial is its age. A device that is seldom quiet would otherwise keep its copies comparing hashes.
	longestTrial = 200 * time.Millisecond
)

// baseline is the evidence that a device's count was taken at a moment when it had every write.
type baseline struct {
	taken   time.Time
	moments int
	// completed is the device's count at the latest quiet moment, and idleSince when that moment was first seen.
	completed uint64
	idleSince time.Time
}

func newBaseline(completed uint64, now time.Time) baseline {
	return baseline{taken: now, completed: completed, idleSince: now}
}

// confirm notes a look at an idle device whose count agrees with the log, and reports whether that is evidence enough.
func (b *baseline) confirm(completed uint64, now time.Time) bool {
	if completed != b.completed {
		b.moments++
		b.completed, b.idleSince = completed, now
	}
	return b.moments >= enoughMoments || now.Sub(b.idleSince) >= enoughIdle || now.Sub(b.taken) >= longestTrial
}
