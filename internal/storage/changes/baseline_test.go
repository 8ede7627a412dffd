package changes

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/satchel-csi/satchel/internal/linux/loop"
)

const writeSize = 4096

// watched is a device that was written before its log began, and a count that looks at it.
type watched struct {
	count
	t       *testing.T
	written uint64
	now     time.Time
}

func newWatched(t *testing.T) *watched {
	t.Helper()
	return &watched{count: count{trust: unaligned}, t: t, written: 100 * writeSize, now: time.Now()}
}

func (w *watched) write() *watched {
	w.written, w.seen = w.written+writeSize, w.seen+writeSize
	return w
}

func (w *watched) wait(pause time.Duration) *watched {
	w.now = w.now.Add(pause)
	return w
}

// look also checks the verdict: until the baseline is trusted, any write may lack its mark, and no copy may end.
func (w *watched) look(reading loop.Reading) trust {
	got := w.judge(reading, w.seen, w.now)
	require.Equal(w.t, verdict{doubted: true, quiet: w.trust == aligned}, got)
	return w.trust
}

func (w *watched) lookIdle() trust { return w.look(loop.Reading{Completed: w.written}) }

// lookEarly comes between the end of the last write and its count.
func (w *watched) lookEarly() trust { return w.look(loop.Reading{Completed: w.written - writeSize}) }

func TestBaselineIsRightAndSoonTrustedThoughAThirdOfTheLooksComeEarly(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 10_000 {
		w := newWatched(t)
		for looks := 0; w.trust != aligned; looks++ {
			require.Less(t, looks, 4*enoughMoments)
			if w.write().wait(time.Millisecond); random.IntN(3) == 0 {
				w.lookEarly()
			} else {
				w.lookIdle()
			}
		}
		require.Equal(t, w.written, w.seen)
	}
}

func TestIdleDeviceIsTrustedAfter10Milliseconds(t *testing.T) {
	for name, w := range map[string]*watched{"from the start": newWatched(t), "since a freeze": newWatched(t)} {
		w.lookIdle()
		if name == "since a freeze" {
			w.write().wait(50 * time.Millisecond).lookIdle()
		}
		require.Equal(t, tentative, w.lookIdle(), name)
		require.Equal(t, tentative, w.wait(9*time.Millisecond).lookIdle(), name)
		require.Equal(t, aligned, w.wait(time.Millisecond).lookIdle(), name)
	}
}

func TestStallBeforeALookIsNotTakenForIdleTime(t *testing.T) {
	w := newWatched(t)
	w.lookEarly()
	require.Equal(t, tentative, w.wait(time.Second).lookEarly())
}

func TestDeviceThatIsSeldomIdleNeedsOnlyTwoMoments(t *testing.T) {
	w := newWatched(t)
	require.Equal(t, unaligned, w.look(loop.Reading{Busy: true}))
	require.Equal(t, tentative, w.write().wait(350*time.Millisecond).lookIdle())
	require.Equal(t, aligned, w.write().wait(100*time.Millisecond).lookIdle())
}

func TestBaselineIsTakenAgainIfTheCountStaysBehindTheLog(t *testing.T) {
	w := newWatched(t)
	w.lookIdle()
	w.seen += writeSize // the kernel has issued one request twice
	for looks := 0; w.wait(time.Millisecond).lookIdle() != aligned; looks++ {
		require.Less(t, looks, 2000)
	}
	require.Equal(t, w.written, w.seen)
}
