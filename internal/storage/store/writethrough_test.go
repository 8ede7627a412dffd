package store_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/linux/loop"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
)

// halves are the two settings that make write-through mode. The second without the first loses data.
type halves struct{ syncFlag, dropsFlushes bool }

var (
	both     = halves{true, true}
	flagOnly = halves{syncFlag: true}
	neither  = halves{}
)

func cachelessNode(t *testing.T, format sandbox.DiskFormat) *node {
	t.Helper()
	n := newNode(t, format)
	framework.SetDiskCache(t, n.disk(), false)
	return n
}

func (n *node) command(program string, args ...string) string {
	framework.Require(n.fixture.t, program)
	out, err := exec.CommandContext(n.fixture.t.Context(), program, args...).CombinedOutput()
	require.NoError(n.fixture.t, err, "%s: %s", program, out)
	return string(out)
}

func (n *node) writable(id volume.ID) (dev loop.Device, attached bool) {
	devices, err := sandbox.DevicesBelow(n.disk())
	require.NoError(n.fixture.t, err)
	for _, d := range devices {
		if !d.ReadOnly && strings.Contains(d.BackingPath(), string(id)) {
			return d, true
		}
	}
	return dev, false
}

func cacheSetting(dev loop.Device) string {
	return filepath.Join("/sys/block", filepath.Base(dev.Path()), "queue", "write_cache")
}

// halves looks as an operator would.
func (n *node) halves(id volume.ID) (h halves) {
	flags, _, _ := strings.Cut(n.command("lsattr", n.file(id)), " ")
	h.syncFlag = strings.Contains(flags, "S")
	if dev, attached := n.writable(id); attached {
		h.dropsFlushes = n.command("cat", cacheSetting(dev)) == "write through\n"
	}
	return h
}

// check runs the periodic check once.
func (n *node) check() {
	ctx, cancel := context.WithCancel(n.fixture.t.Context())
	cancel()
	require.NoError(n.fixture.t, n.LogHealth(ctx))
}

func smallSectors(spec *volume.Spec) { spec.SectorSize = volume.SmallSectorSize }

func TestWriteThroughIsChosenAtEachAttach(t *testing.T) {
	t.Parallel()
	for format, want := range map[sandbox.DiskFormat]map[string]halves{
		sandbox.XFSDisk:   {"thin": both, "thick": both, "block": both},
		sandbox.Ext4Disk:  {"thin": both, "thick": both},
		sandbox.BtrfsDisk: {},
	} {
		t.Run(string(format), func(t *testing.T) {
			t.Parallel()
			n := newNode(t, format)
			for name, options := range map[string][]func(*volume.Spec){
				"thin": nil, "thick": {thick}, "block": {block}, "small sectors": {block, smallSectors},
			} {
				id := n.create(name, options...)
				for _, volatile := range []bool{false, true} {
					framework.SetDiskCache(t, n.disk(), volatile)
					require.NoError(t, n.stage(id))
					n.check()
					if volatile {
						assert.Equal(t, neither, n.halves(id), name)
					} else {
						assert.Equal(t, want[name], n.halves(id), name)
					}
					n.unstage(id)
					assert.Equal(t, neither, n.halves(id), name)
				}
			}
		})
	}
}

func TestWriteThroughNeedsAJournalOnThePoolsDisk(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]string{
		"ext4 without one": `mkfs.ext4 -qF -b4096 -O ^has_journal $1 && mount $1 $3`,
		"external in ext4": `mkfs.ext4 -qF -b4096 -O journal_dev $2 && mkfs.ext4 -qF -b4096 -J device=$2 $1 && mount $1 $3`,
		"external in XFS":  `mkfs.xfs -qf -s size=4096 -l logdev=$2,size=64m $1 && mount -o logdev=$2 $1 $3`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := cachelessNode(t, sandbox.Ext4Disk)
			n.Close()
			framework.Disk(t, n.fixture.dir, "log", sandbox.Ext4Disk, 64*volume.MiB)
			var devices []string
			for _, dir := range []string{n.disk(), filepath.Join(n.fixture.dir, "log")} {
				devices = append(devices, strings.TrimSpace(n.command("findmnt", "-no", "SOURCE", dir)))
				require.NoError(t, unix.Unmount(dir, 0))
			}
			n.command("sh", "-c", prepare, "sh", devices[0], devices[1], n.disk())
			n.open()
			id := n.create("data")
			require.NoError(t, n.stage(id))
			assert.Equal(t, neither, n.halves(id))
		})
	}
}

func TestWriteThroughOutlastsGrowthCopiesAndRestarts(t *testing.T) {
	t.Parallel()
	for _, format := range []sandbox.DiskFormat{sandbox.XFSDisk, sandbox.Ext4Disk} {
		t.Run(string(format), func(t *testing.T) {
			t.Parallel()
			n := cachelessNode(t, format)
			id := n.create("data")
			writer := n.run(id)
			_, err := n.Grow(t.Context(), id, 2*volumeSize)
			require.NoError(t, err)
			n.restart()
			n.mount(id)

			clone, err := n.Create(t.Context(), volume.Image{
				ID: volume.NewID(volume.KindVolume, "clone"), Name: "clone", Spec: n.image(id).Spec, Source: id,
			})
			require.NoError(t, err)
			assert.Equal(t, neither, n.halves(clone.ID))
			require.NoError(t, n.stage(clone.ID))
			n.check()
			assert.Equal(t, both, n.halves(clone.ID))
			assert.Equal(t, both, n.halves(id))
			writer.stop()
		})
	}
}

func TestMovedVolumeGetsTheModeOfItsNewDisk(t *testing.T) {
	t.Parallel()
	from, to := newPair(t, sandbox.XFSDisk)
	framework.SetDiskCache(t, from.disk(), false)
	id := from.create("data")
	for _, want := range []halves{neither, both} {
		writer := from.run(id)
		m := from.moveTo(to, id)
		m.await(volume.SendCaughtUp)
		framework.WriteAndDelete(t, from.target(id), volume.MiB)
		from.command("fstrim", from.target(id))
		writer.stop()
		m.finish()
		assert.Equal(t, neither, from.halves(id), "the sealed copy may become a standby")
		assert.Equal(t, from.checksum(id), to.checksum(id))
		for cause, count := range from.Changes.Fallbacks() {
			assert.Zero(t, count, cause)
		}
		m.complete()
		require.NoError(t, to.stage(id))
		assert.Equal(t, want, to.halves(id))
		from, to = to, from
	}
}

func TestReadOnlyDeviceLeavesWriteThroughAlone(t *testing.T) {
	t.Parallel()
	n := cachelessNode(t, sandbox.XFSDisk)
	id := n.create("data", block)
	require.NoError(t, n.stage(id))
	access := volume.Access{Format: volume.Block, ReadOnly: true}
	require.NoError(t, n.Publish(t.Context(), id, n.staging(id), n.target(id), access))
	n.check()
	assert.Equal(t, both, n.halves(id))
	n.unpublish(id)
	assert.Equal(t, both, n.halves(id))
	n.unstage(id)
	assert.Equal(t, neither, n.halves(id))
}

func TestCheckEndsWriteThroughThatIsNoLongerSafeOrWanted(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change func(*node, volume.ID)
		want   halves
	}{
		"flag removed": {func(n *node, id volume.ID) { n.command("chattr", "-S", n.file(id)) }, neither},
		"file replaced": {func(n *node, id volume.ID) {
			n.command("cp", n.file(id), n.disk()+"/copy")
			n.command("chattr", "+S", n.disk()+"/copy")
			n.command("mv", n.disk()+"/copy", n.file(id))
		}, flagOnly},
		"turned off": {func(n *node, _ volume.ID) { n.config.Pools[0].WriteBack = true; n.restart() }, flagOnly},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := cachelessNode(t, sandbox.XFSDisk)
			id := n.create("data")
			writer := n.run(id)
			c.change(n, id)
			require.True(t, n.halves(id).dropsFlushes)
			n.check()
			assert.Equal(t, c.want, n.halves(id))
			writer.stop()
		})
	}
}

func TestStageMendsEitherHalfAlone(t *testing.T) {
	t.Parallel()
	n := cachelessNode(t, sandbox.XFSDisk)
	id := n.create("data", block)
	require.NoError(t, n.stage(id))
	dev, _ := n.writable(id)

	// The driver was killed between the two steps.
	require.NoError(t, os.WriteFile(cacheSetting(dev), []byte("write back"), 0))
	require.NoError(t, n.stage(id))
	assert.Equal(t, both, n.halves(id))

	n.command("chattr", "-S", n.file(id))
	require.NoError(t, n.stage(id))
	assert.Equal(t, neither, n.halves(id))

	// A power cut has left the flag, and the disk has a cache now.
	n.unstage(id)
	n.command("chattr", "+S", n.file(id))
	framework.SetDiskCache(t, n.disk(), true)
	require.NoError(t, n.stage(id))
	assert.Equal(t, neither, n.halves(id))
}

func TestWriteThroughEndsBeforeADetachThatMustWait(t *testing.T) {
	framework.Slow(t)
	t.Parallel()
	n := cachelessNode(t, sandbox.XFSDisk)
	id := n.create("data", block)
	require.NoError(t, n.stage(id))
	dev, _ := n.writable(id)
	holder, err := os.Open(dev.Path())
	require.NoError(t, err)
	defer holder.Close()
	require.ErrorIs(t, n.Unstage(t.Context(), id, n.staging(id)), volume.ErrPrecondition)
	assert.Equal(t, flagOnly, n.halves(id))
	require.NoError(t, n.stage(id))
	assert.Equal(t, both, n.halves(id))
}

func TestWriteThroughIsNotLeftToTheDevicesNextUser(t *testing.T) {
	t.Parallel()
	n := cachelessNode(t, sandbox.XFSDisk)
	id := n.create("data", block)
	require.NoError(t, n.stage(id))
	n.check()
	dev, _ := n.writable(id)
	other := filepath.Join(n.disk(), "other.img")
	require.NoError(t, os.WriteFile(other, make([]byte, volume.MiB), 0o600))
	n.command("losetup", "--detach", dev.Path())
	// udev may have the device open for a moment.
	attach := func() bool { return exec.CommandContext(t.Context(), "losetup", dev.Path(), other).Run() == nil }
	require.Eventually(t, attach, patience, 10*time.Millisecond)
	n.check()
	assert.Equal(t, "write back\n", n.command("cat", cacheSetting(dev)))
}

func TestStandbyGetsWriteThroughOnlyOncePromoted(t *testing.T) {
	t.Parallel()
	s := newHandFed(t, sandbox.XFSDisk, 1)
	framework.SetDiskCache(t, s.disk(), false)
	at := s.advance(1)
	s.closeSet()
	s.requirePromoted(at, 1)
	id := s.member(0).ID
	assert.Equal(t, neither, s.halves(id))
	require.NoError(t, s.stage(id))
	assert.Equal(t, both, s.halves(id))
}
