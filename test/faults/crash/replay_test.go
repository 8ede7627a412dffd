package crash

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/logs"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
)

var (
	states = flag.Int("states", 0, "check this many crash states of each scenario on each kind of disk, instead of a sample")
	seed   = flag.Uint64("seed", 1, "the seed of the writer's changes and of the cuts")
)

// sampleStates is how many states of each scenario the sample checks, on one kind of disk.
const sampleStates = 4

const logHeading = "the nodes' log:"

// scenario is something that the nodes do while they are recorded.
type scenario struct {
	name  string
	nodes int
	// run returns the check of what must hold after a power cut.
	run func(*recording) func(*reboot)
}

var scenarios = []scenario{
	{"block", 1, committing(volume.Block)},
	{"ext4", 1, committing(volume.Ext4)},
	{"xfs", 1, committing(volume.XFS)},
	{"records", 1, growingAndDeleting},
	{"growth", 1, growingExt4},
	{"snapshots", 1, snapshotting},
	{"move", 2, moving},
	{"standby", 2, following},
	{"handover", 2, handingOver},
	{"marks", 2, fallingBehind},
}

var allHardware = []hardware{
	{sandbox.Ext4Disk, writeBack},
	{sandbox.XFSDisk, writeThrough},
	{sandbox.BtrfsDisk, writeBack},
	{sandbox.Ext4Disk, writeThrough},
	{sandbox.XFSDisk, writeBack},
	{sandbox.BtrfsDisk, writeThrough},
}

func TestCrashStates(t *testing.T) {
	var mu sync.Mutex
	totals := map[string]int{}
	t.Cleanup(func() {
		for _, note := range slices.Sorted(maps.Keys(totals)) {
			t.Logf("%6d %s", totals[note], note)
		}
	})
	for i, s := range scenarios {
		kinds, count := allHardware, *states
		if count == 0 {
			kinds, count = []hardware{allHardware[i%len(allHardware)]}, sampleStates
		}
		for _, disks := range kinds {
			t.Run(fmt.Sprint(s.name, "/", disks), func(t *testing.T) {
				t.Parallel()
				tally, err := search(t, s, disks, count)
				mu.Lock()
				defer mu.Unlock()
				for note, count := range tally {
					totals[note] += count
				}
				require.NoError(t, err)
			})
		}
	}
}

// search records a scenario and checks up to count of its crash states. It stops at the first one that fails.
// The tally counts the states that have passed, by their kinds.
func search(t *testing.T, s scenario, disks hardware, count int) (tally map[string]int, err error) {
	t.Helper()
	framework.Require(t, "mkfs."+string(disks.format), "mkfs.ext4", "mkfs.xfs", "e2fsck", "xfs_repair")
	if disks.cache == writeThrough {
		framework.RequireWriteThrough(t)
	}
	_, err = os.Stat("/dev/fuse")
	framework.Needs(t, err)
	name := fnv.New64()
	fmt.Fprint(name, s.name, disks)
	random := rand.New(rand.NewPCG(*seed, name.Sum64()))

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	recorded := record(ctx, t, s, disks, random)

	tally = map[string]int{}
	memory := framework.Dir(t)
	require.NoError(t, unix.Mount("tmpfs", memory, "tmpfs", 0, "mode=0700"))
	for _, c := range chooseCuts(recorded, count, random) {
		dir := filepath.Join(memory, "state")
		require.NoError(t, os.Mkdir(dir, 0o700))
		var said bytes.Buffer
		log, err := logs.New(&said, zap.InfoLevel, logs.Console)
		require.NoError(t, err)
		notes, err := recorded.replay(logs.Into(t.Context(), log), dir, c)
		if err != nil {
			return tally, fmt.Errorf("after %v: %w\n%s\n%s", c, err, logHeading, &said)
		}
		for _, note := range append(notes, "crash states", "crash states of the scenario "+s.name) {
			tally[note]++
		}
	}
	return tally, nil
}
