package store_test

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/volume"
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
	start := func(t *testing.T) (from, to *node, spare string) {
		t.Helper()
		t.Parallel()
		from, to = newPair(t, sandbox.BtrfsDisk)
		return from, to, filepath.Join(from.config.Pools[0].Dir, "spare")
	}
	t.Run("beside a writer of small files", func(t *testing.T) {
		from, to, _ := start(t)
		leaveFullPool(t, from, to, func() { keepWriting(t, from.disk()) })
	})
	t.Run("while the spare is open", func(t *testing.T) {
		from, to, spare := start(t)
		file, err := os.Open(spare)
		require.NoError(t, err)
		defer file.Close()
		leaveFullPool(t, from, to, func() {})
	})
	t.Run("with compression", func(t *testing.T) {
		from, to, spare := start(t)
		require.NoError(t, syscall.Mount("", from.disk(), "", syscall.MS_REMOUNT, "compress-force=zstd"))
		require.NoError(t, os.Remove(spare))
		from.restart()
		leaveFullPool(t, from, to, func() {})
	})
	t.Run("with the one-block spare of release 0.1.0", func(t *testing.T) {
		from, to, spare := start(t)
		require.NoError(t, os.Truncate(spare, 4096))
		from.restart()
		leaveFullPool(t, from, to, func() { keepWriting(t, from.disk()) })
	})
}

// keepWriting takes a few blocks of a full disk as soon as they are free, and keeps them.
func keepWriting(t *testing.T, disk string) {
	t.Helper()
	file, err := os.Create(filepath.Join(disk, "log"))
	require.NoError(t, err)
	var writer sync.WaitGroup
	writer.Go(func() {
		defer file.Close()
		for blocks := 0; blocks < 8 && t.Context().Err() == nil; {
			if _, err := file.Write(make([]byte, 4096)); err == nil {
				blocks++
			}
		}
	})
	t.Cleanup(writer.Wait)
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
