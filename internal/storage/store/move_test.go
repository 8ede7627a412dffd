package store_test

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
)

func onEveryDisk(t *testing.T, test func(t *testing.T, from, to *node)) {
	t.Helper()
	t.Parallel()
	for _, format := range []sandbox.DiskFormat{sandbox.XFSDisk, sandbox.BtrfsDisk, sandbox.Ext4Disk} {
		t.Run(string(format), func(t *testing.T) {
			t.Parallel()
			from, to := newPair(t, format)
			test(t, from, to)
		})
	}
}

func TestMoveKeepsEveryAcknowledgedWrite(t *testing.T) {
	onEveryDisk(t, func(t *testing.T, from, to *node) {
		t.Helper()
		for name, options := range map[string][]func(*volume.Spec){"thin": nil, "thick": {thick}, "block": {block}} {
			id := from.create(name, options...)
			writer := from.run(id)
			m := from.moveTo(to, id)
			first := m.await(volume.SendCaughtUp)
			if name == "thin" {
				m.until(func(later volume.Progress, _ error) bool { return later.Done > first.Done })
			}
			records := writer.stop()
			m.finish()
			require.Equal(t, from.checksum(id), to.checksum(id), name)
			m.complete()

			require.Empty(t, from.List(), name)
			if allocated := framework.Allocated(t, to.file(id)); name == "thick" {
				require.GreaterOrEqual(t, allocated, volumeSize)
			} else {
				require.Less(t, allocated, volumeSize/2, name)
			}
			to.requireRecords(id, records)
		}
		require.Zero(t, from.Status().Pools[0].Promised)
	})
}

func TestEncryptedVolumeMovesWithoutItsKey(t *testing.T) {
	t.Parallel()
	from, to := newPair(t, sandbox.XFSDisk)
	if !from.Status().Fscrypt {
		t.Skip("the kernel lacks fscrypt")
	}
	id := from.create("secret", encrypted)
	records := from.run(id).stop()
	from.unstage(id)
	from.restart()
	from.moveTo(to, id).complete()
	require.ErrorIs(t, to.Stage(t.Context(), id, to.staging(id), volume.Access{Format: volume.Ext4}), volume.ErrInvalid)
	to.requireRecords(id, records)
}

func TestSnapshotMovesAndCanBeRestored(t *testing.T) {
	t.Parallel()
	from, to := newPair(t, sandbox.XFSDisk)
	id := from.create("data")
	records := from.run(id).stop()
	spec := from.image(id).Spec
	snapshot, err := from.Create(t.Context(), volume.Image{ID: volume.NewID(volume.KindSnapshot, "cut"), Source: id, Spec: spec})
	require.NoError(t, err)

	from.moveTo(to, snapshot.ID).complete()
	require.Equal(t, snapshot.Created, to.image(snapshot.ID).Created)
	require.Less(t, to.Status().Pools[0].Promised, volumeSize/2)
	restored, err := to.Create(t.Context(), volume.Image{ID: volume.NewID(volume.KindVolume, "restored"), Source: snapshot.ID, Spec: spec})
	require.NoError(t, err)
	to.requireRecords(restored.ID, records)
}

func TestVolumeMovesToAnotherPoolOfItsNode(t *testing.T) {
	t.Parallel()
	n := newFixture(t).node("a", sandbox.XFSDisk)
	id := n.create("data")
	writer := n.run(id)
	m := n.moveToPool(n, id, "other")
	m.await(volume.SendCaughtUp)
	records := writer.stop()
	m.finish()
	require.ErrorIs(t, n.stage(id), volume.ErrPrecondition)
	require.NoError(t, m.activate())
	n.requireRecords(id, records)
	require.NoError(t, n.Discard(t.Context(), m.source))
	require.Len(t, n.List(), 1)
	require.EqualValues(t, "other", n.image(id).Spec.Pool)
}

func TestIdleVolumeThatChangesAfterItsCopyArrivesChanged(t *testing.T) {
	framework.Slow(t)
	t.Parallel()
	from, to := newPair(t, sandbox.Ext4Disk)
	for name, change := range map[string]func(volume.ID){
		"used":               func(id volume.ID) { from.run(id).stop() },
		"repaired in place":  func(id volume.ID) { from.scribble(id, volume.MiB) },
		"grown while unused": func(id volume.ID) { _, err := from.Grow(t.Context(), id, 2*volumeSize); require.NoError(t, err) },
	} {
		id := from.create(name, block)
		m := from.moveTo(to, id)
		m.await(volume.SendCaughtUp)
		change(id)
		m.finish()
		require.Equal(t, from.checksum(id), to.checksum(id), name)
	}
}

func TestVolumeGrowsDuringItsMove(t *testing.T) {
	onEveryDisk(t, func(t *testing.T, from, to *node) {
		t.Helper()
		id := from.create("data", thick)
		writer := from.run(id)
		m := from.moveTo(to, id)
		m.await(volume.SendCaughtUp)
		_, err := from.Grow(t.Context(), id, 2*volumeSize)
		require.NoError(t, err)
		records := writer.stop()
		m.finish()
		_, err = from.Grow(t.Context(), id, 3*volumeSize)
		require.ErrorIs(t, err, volume.ErrPrecondition)
		m.complete()

		require.Equal(t, 2*volumeSize, to.Status().Pools[0].Promised)
		require.GreaterOrEqual(t, framework.Allocated(t, to.file(id)), 2*volumeSize)
		to.requireRecords(id, records)
		require.Equal(t, 2*volumeSize, to.image(id).Contents.FilesystemSize)
	})
}

func TestCancelledMoveResumesWithTheRest(t *testing.T) {
	t.Parallel()
	const data = 32 * volume.MiB
	from, to := newPair(t, sandbox.Ext4Disk)
	id := from.createFilled("data", data)
	from.fixture.setTap(func(_ context.Context, sent volume.Bytes, _ []byte) error {
		if sent > data*3/4 {
			return io.ErrClosedPipe
		}
		return nil
	})
	first := from.moveTo(to, id)
	require.ErrorIs(t, first.awaitFailure(), volume.ErrUnavailable)
	require.NoError(t, first.unseal())
	from.fixture.tap.Store(nil)
	from.restart()
	to.restart()

	from.scribble(id, volume.MiB)
	want := from.checksum(id)
	require.Less(t, from.moveTo(to, id).complete().Done, data/2)
	require.Equal(t, want, to.checksum(id))
}

func TestCorruptedChunkIsRefusedAndSentAgain(t *testing.T) {
	t.Parallel()
	from, to := newPair(t, sandbox.XFSDisk)
	id := from.createFilled("data", 8*volume.MiB)
	want := from.checksum(id)
	from.fixture.setTap(func(_ context.Context, sent volume.Bytes, data []byte) error {
		if sent > 2*volume.MiB && len(data) > 4096 {
			data[len(data)/2] ^= 1
		}
		return nil
	})
	m := from.moveTo(to, id)
	m.final = true
	require.ErrorContains(t, m.awaitFailure(), "corrupted")
	require.ErrorIs(t, m.activate(), volume.ErrPrecondition)

	from.fixture.tap.Store(nil)
	m.complete()
	require.Equal(t, want, to.checksum(id))
}

func TestTransfersTakeTurnsAndUrgentOnesGoFirst(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	a, b, c := s.node("a", sandbox.Ext4Disk), s.node("b", sandbox.Ext4Disk), s.node("c", sandbox.Ext4Disk)
	release := s.holdAfter(2 * volume.MiB)
	slow := a.moveTo(b, a.createFilled("slow", 8*volume.MiB))
	slow.await(volume.SendCopying)

	queued := []*move{a.moveTo(c, a.createFilled("same source", volume.MiB)), c.moveTo(b, c.createFilled("same destination", volume.MiB))}
	for _, m := range queued {
		m.await(volume.SendQueued)
	}
	urgent := a.moveTo(b, a.createFilled("urgent", volume.MiB))
	urgent.urgent = true
	urgent.complete()
	for _, m := range queued {
		require.Zero(t, m.await(volume.SendQueued).Done)
	}

	release()
	for _, m := range append(queued, slow) {
		m.complete()
	}
}
