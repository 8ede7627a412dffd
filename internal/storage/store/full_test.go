package store_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
)

// fillDisk leaves no block free, and returns a function that gives them back.
func fillDisk(t *testing.T, disk string) (free func()) {
	t.Helper()
	dir := filepath.Join(disk, "ballast")
	require.NoError(t, os.Mkdir(dir, 0o750))
	file, err := os.Create(filepath.Join(dir, "large"))
	require.NoError(t, err)
	defer file.Close()
	for size, step := int64(0), int64(diskSize); step >= 4096; {
		if err := syscall.Fallocate(int(file.Fd()), 0, size, step); errors.Is(err, syscall.ENOSPC) {
			step /= 2
		} else {
			require.NoError(t, err)
			size += step
		}
	}
	for i := 0; err == nil; i++ {
		err = os.WriteFile(filepath.Join(dir, strconv.Itoa(i)), make([]byte, 4096), 0o600)
	}
	require.ErrorIs(t, err, syscall.ENOSPC)
	return func() {
		require.NoError(t, os.Truncate(filepath.Join(dir, "large"), 0))
		require.NoError(t, os.RemoveAll(dir))
	}
}

// leaveFullPool changes a record five times on a full disk: it cancels one move, and completes another.
func leaveFullPool(t *testing.T, from, to *node, onceFull func()) {
	t.Helper()
	id := from.createFilled("data", 8*volume.MiB)
	want := from.checksum(id)
	fillDisk(t, from.disk())
	onceFull()
	cancelled := from.moveTo(to, id)
	cancelled.finish()
	require.NoError(t, cancelled.unseal())
	from.restart()

	m := from.moveTo(to, id)
	m.await(volume.SendCaughtUp)
	m.finish()
	from.restart()
	require.Equal(t, volume.Sealed, from.image(id).State)
	m.complete()
	require.Equal(t, want, to.checksum(id))
	require.Empty(t, from.List())
}

func TestVolumeLeavesAFullPool(t *testing.T) {
	onEveryDisk(t, func(t *testing.T, from, to *node) {
		t.Helper()
		leaveFullPool(t, from, to, func() {})
	})
}

// btrfs cannot overwrite the spare file, so it has to free it. Each case could keep the freed space from the record.
func TestVolumeLeavesAFullBtrfsPool(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T) (from, to *node) {
		t.Helper()
		t.Parallel()
		return newPair(t, sandbox.BtrfsDisk)
	}
	t.Run("beside a program that writes a log", func(t *testing.T) {
		from, to := start(t)
		log, err := os.Create(filepath.Join(from.disk(), "log"))
		require.NoError(t, err)
		defer log.Close()
		var writer errgroup.Group
		leaveFullPool(t, from, to, func() { writer.Go(func() error { return takeBlocks(t.Context(), log, 8) }) })
		require.NoError(t, writer.Wait())
	})
	t.Run("while the spare is open", func(t *testing.T) {
		from, to := start(t)
		file, err := os.Open(from.spare())
		require.NoError(t, err)
		defer file.Close()
		leaveFullPool(t, from, to, func() {})
	})
	t.Run("with compression", func(t *testing.T) {
		from, to := start(t)
		require.NoError(t, syscall.Mount("", from.disk(), "", syscall.MS_REMOUNT, "compress-force=zstd"))
		require.NoError(t, os.Remove(from.spare()))
		from.restart()
		leaveFullPool(t, from, to, func() {})
	})
}

// takeBlocks writes blocks to a full disk as soon as they are free.
func takeBlocks(ctx context.Context, file *os.File, blocks int) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for blocks > 0 && ctx.Err() == nil {
		if _, err := file.Write(make([]byte, 4096)); err == nil {
			blocks--
		} else if !errors.Is(err, syscall.ENOSPC) {
			return err
		}
	}
	return ctx.Err()
}

func (n *node) spare() string { return filepath.Join(n.config.Pools[0].Dir, "spare") }

func TestShortSpareIsFilledOnceThereIsRoom(t *testing.T) {
	t.Parallel()
	from, to := newPair(t, sandbox.BtrfsDisk)
	id := from.create("data")
	spareSize := func() int64 {
		info, err := os.Stat(from.spare())
		require.NoError(t, err)
		return info.Size()
	}
	require.NoError(t, os.Truncate(from.spare(), 4096)) // as release 0.1.0 made it
	framework.Commit(t, from.disk())
	free := fillDisk(t, from.disk())
	from.restart()
	require.EqualValues(t, 4096, spareSize())

	free()
	framework.Commit(t, from.disk())
	from.moveTo(to, id).finish()
	require.EqualValues(t, 256<<10, spareSize())
}

func TestLinkInPlaceOfTheSpareIsNotFollowed(t *testing.T) {
	t.Parallel()
	from, to := newPair(t, sandbox.BtrfsDisk)
	id := from.createFilled("data", 8*volume.MiB)
	want := from.checksum(id)
	require.NoError(t, os.Remove(from.spare()))
	require.NoError(t, os.Symlink(filepath.Join("images", filepath.Base(from.file(id))), from.spare()))
	framework.Commit(t, from.disk())
	fillDisk(t, from.disk())
	m := from.moveTo(to, id)
	m.final = true
	require.ErrorIs(t, m.awaitFailure(), volume.ErrNoRoom)
	require.Equal(t, want, from.checksum(id))
}

func TestDestinationThatFillsUpNeverGoesLive(t *testing.T) {
	t.Parallel()
	from, to := newPair(t, sandbox.Ext4Disk)
	id := from.createFilled("data", 8*volume.MiB)
	want := from.checksum(id)
	m := from.moveTo(to, id)
	free := fillDisk(t, to.disk())
	m.final = true
	require.ErrorIs(t, m.awaitFailure(), volume.ErrNoRoom)
	require.ErrorIs(t, m.activate(), volume.ErrPrecondition)

	free()
	m.complete()
	require.Equal(t, want, to.checksum(id))
}
