package faults

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/test/framework"
	"github.com/satchel-csi/satchel/test/framework/s3test"
)

var (
	soakSeed  = flag.Uint64("seed", 1, "the seed of TestSoak's first lane, from which the others count up")
	soakOps   = flag.Int("ops", 200, "the number of operations in TestSoak, over all lanes")
	soakLanes = flag.Int("lanes", 1, "the number of independent pairs of nodes in TestSoak, which run at once")
)

// tally counts what a soak has done.
type tally struct{ operations, faults map[string]int }

func newTally() tally { return tally{map[string]int{}, map[string]int{}} }

func (t tally) add(other tally) {
	for name, count := range other.operations {
		t.operations[name] += count
	}
	for name, count := range other.faults {
		t.faults[name] += count
	}
}

func (t tally) total() (operations int) {
	for _, count := range t.operations {
		operations += count
	}
	return operations
}

func (t tally) String() string {
	var text strings.Builder
	for _, k := range kinds {
		fmt.Fprintf(&text, "%7d  %s\n", t.operations[k.name], k.name)
	}
	for _, name := range slices.Sorted(maps.Keys(t.faults)) {
		fmt.Fprintf(&text, "%7d  fault: %s\n", t.faults[name], name)
	}
	return text.String()
}

// killAfter kills a node at a moment that may lie inside a system call, or after the operation.
func (w *world) killAfter(op operation, n *node, delay time.Duration) (cutShort bool) {
	w.doing = fmt.Sprintf("%s, with %s killed after %s", op.name, n.name, delay)
	killed := make(chan struct{})
	timer := time.AfterFunc(delay, func() {
		defer close(killed)
		n.kill()
	})
	err := w.try(op)
	if timer.Stop() {
		require.NoError(w.t, err)
		n.kill()
	} else {
		<-killed
	}
	w.converge(op, err)
	return err != nil
}

// reboot kills a node, and takes away its volumes' mounts and devices.
func (w *world) reboot(n *node) {
	w.doing = fmt.Sprint("a reboot of ", n.name)
	n.stop()
	w.thawAll(n)
	require.NoError(w.t, sandbox.Release(n.Dir+"/mounts"))
	require.NoError(w.t, sandbox.Release(n.pool()+"/images"))
	w.start(n)
	for _, img := range w.images {
		if img.home == n && img.mounted {
			w.do(w.mount(img))
		}
	}
}

// meetAnyFault carries out an operation, and returns the kind of fault that it has met, or "".
func (w *world) meetAnyFault(op operation) string {
	// Short operations and the beginnings of long ones would otherwise be hit too seldom.
	nth := 1 + w.random.IntN(8<<w.random.IntN(4))
	switch lot := w.random.IntN(100); {
	case lot < 15:
		if w.killAfter(op, w.nodes()[lot%2], time.Duration(nth)*time.Millisecond) {
			return "SIGKILL by the clock, inside a request"
		}
		return "SIGKILL by the clock, outside a request"
	case lot < 60:
		if f := []fault{kill, kill, kill, ioError, noSpace}[lot%5]; w.endure(op, f.at(nth)) != nil {
			return string(f) + " at a step"
		}
	default:
		if w.endure(op, plan{}); lot < 62 {
			w.reboot(w.nodes()[lot%2])
			return "reboot"
		}
	}
	return ""
}

// runLane soaks one pair of nodes. The seed fixes the operations, the data and the plan of each fault. Timing decides
// where some of those land. Once interrupt has ended, the lane goes on to its last checks, and leaves nothing behind.
func runLane(interrupt context.Context, t *testing.T, server *s3test.Server, seed uint64, ops int, counts tally) {
	t.Helper()
	w, start := newWorld(t, seed), time.Now()
	w.settling, w.needsBPF = patience/4, true
	w.openBucket(t, server)
	var recent []string
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the last of the %d operations that had succeeded:\n%s", counts.total(), strings.Join(recent, "\n"))
			t.Logf("to repeat this lane: make soak SEED=%d OPS=%d LANES=1", seed, ops)
		}
	})
	for i := 1; i <= ops && interrupt.Err() == nil; i++ {
		name, op := w.pick(counts.operations)
		if met := w.meetAnyFault(op); met != "" {
			counts.faults[met]++
		}
		counts.operations[name]++
		recent = append(recent[max(0, len(recent)-12):], w.doing)
		if i%1000 == 0 {
			t.Logf("seed %d: %d operations in %s", seed, i, time.Since(start).Round(time.Second))
		}
	}
	w.requireNothingLeft()
}

func TestSoak(t *testing.T) {
	t.Parallel()
	require.True(t, *soakLanes >= 1 && *soakLanes <= *soakOps, "-lanes must be from 1 to the number of operations")
	data := framework.Dir(t)
	require.NoError(t, unix.Mount("tmpfs", data, "tmpfs", 0, ""))
	server, start := s3test.StartWith(t, s3test.Config{Dir: data}), time.Now()
	interrupt, stop := signal.NotifyContext(t.Context(), os.Interrupt)
	defer stop()

	var lanes sync.WaitGroup
	counts := make([]tally, *soakLanes)
	for i := range counts {
		counts[i] = newTally()
		seed, ops := *soakSeed+uint64(i), (*soakOps+i) / *soakLanes
		lanes.Go(func() {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { runLane(interrupt, t, server, seed, ops, counts[i]) })
		})
	}
	lanes.Wait()

	sum := newTally()
	for _, lane := range counts {
		sum.add(lane)
	}
	t.Logf("%d operations in %s, in %d lanes:\n%s", sum.total(), time.Since(start).Round(time.Second), len(counts), sum)
	for _, k := range kinds {
		assert.True(t, t.Failed() || sum.operations[k.name] > 0, "no operation was of the kind %q: ask for more", k.name)
	}
}
