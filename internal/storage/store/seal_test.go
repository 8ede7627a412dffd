package store_test

import (
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/linux/filesystem"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
)

func TestPublishedVolumeIsNotSealedAndTakesNoNewWorkload(t *testing.T) {
	framework.Slow(t)
	t.Parallel()
	from, to := newPair(t, sandbox.XFSDisk)
	for name, options := range map[string][]func(*volume.Spec){"filesystem": nil, "block": {block}} {
		id := from.create(name, options...)
		writer := from.run(id)
		m := from.moveTo(to, id)
		m.requireHeld()
		from.restart()
		require.ErrorIs(t, from.stage(id), volume.ErrPrecondition, name)
		access := volume.Access{Format: from.image(id).Spec.Format}
		require.ErrorIs(t, from.Publish(t.Context(), id, from.staging(id), from.target(id)+"-second", access), volume.ErrPrecondition, name)

		records := writer.stop()
		m.complete()
		to.requireRecords(id, records)
	}
}

func TestPublishThatOutlivesItsStageIsNotTakenAway(t *testing.T) {
	framework.Slow(t)
	t.Parallel()
	from, to := newPair(t, sandbox.XFSDisk)
	id := from.create("data")
	from.mount(id)
	from.unstage(id)
	m := from.moveTo(to, id)
	m.requireHeld()
	from.restart()
	m.requireHeld()
	from.unpublish(id)
	m.complete()
}

func TestLeakedMountKeepsAVolumeFromBeingSealed(t *testing.T) {
	t.Parallel()
	from, to := newPair(t, sandbox.XFSDisk)
	id := from.create("data")
	records := from.run(id).stop()
	// Like a mount in another namespace, it is in no table that the store reads.
	fd, err := unix.OpenTree(unix.AT_FDCWD, from.staging(id), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	require.NoError(t, err)
	leak := os.NewFile(uintptr(fd), "leak")
	defer leak.Close()

	m := from.moveTo(to, id)
	m.requireHeld()
	require.NoError(t, leak.Close())
	m.complete()
	to.requireRecords(id, records)
}

func TestFrozenVolumeIsSealed(t *testing.T) {
	t.Parallel()
	from, to := newPair(t, sandbox.XFSDisk)
	id := from.create("data")
	records := from.run(id).stop()
	top, err := os.Open(from.staging(id))
	require.NoError(t, err)
	require.NoError(t, errors.Join(filesystem.Freeze(top), top.Close()))
	from.moveTo(to, id).complete()
	to.requireRecords(id, records)
}

func TestPrivateCopyOfTheStagingMountDoesNotHoldUpTheSeal(t *testing.T) {
	t.Parallel()
	from, to := newPair(t, sandbox.XFSDisk)
	id := from.create("data")
	writer := from.run(id)
	framework.CopyMounts(t, from.fixture.dir)
	records := writer.stop()
	from.moveTo(to, id).complete()
	to.requireRecords(id, records)
}

func TestResumedMoveOfASnapshotReservesOnlyItsData(t *testing.T) {
	t.Parallel()
	from, to := newPair(t, sandbox.Ext4Disk)
	source := from.image(from.createFilled("data", volume.MiB))
	snapshot, err := from.Create(t.Context(), volume.Image{
		ID: volume.NewID(volume.KindSnapshot, "snapshot"), Name: "snapshot", Spec: source.Spec, Source: source.ID,
	})
	require.NoError(t, err)
	require.NoError(t, from.moveTo(to, snapshot.ID).unseal())
	promised := to.pool().Promised
	require.Less(t, promised, 2*volume.MiB)

	resumed := from.moveTo(to, snapshot.ID)
	require.Equal(t, promised, to.pool().Promised)
	resumed.complete()
	require.Equal(t, from.checksum(source.ID), to.checksum(snapshot.ID))
}

func TestVolumeIsNotSealedWhileACloneReadsIt(t *testing.T) {
	t.Parallel()
	from, to := newPair(t, sandbox.Ext4Disk)
	id := from.createFilled("data", 8*volume.MiB)
	want := from.checksum(id)
	img := from.image(id)
	img.ID, img.Source = volume.NewID(volume.KindVolume, "clone"), id
	require.NoError(t, to.Receive(t.Context(), volume.ReceiveRequest{Image: img, From: from.Node(), Promise: img.Spec.Size}))
	release := from.fixture.holdAfter(volume.MiB)
	clone := &move{t: t, from: from, to: to, source: from.image(id).Ref(), target: img.Ref()}
	clone.await(volume.SendCopying)

	m := from.moveTo(to, id)
	m.requireHeld()
	release()
	m.complete()
	require.NoError(t, to.CheckArrived(clone.target))
	require.Equal(t, want, to.checksum(img.ID))
}

func TestSealedAndIncomingImagesAreNeverStaged(t *testing.T) {
	t.Parallel()
	from, to := newPair(t, sandbox.Ext4Disk)
	id := from.create("data")
	records := from.run(id).stop()
	from.unstage(id)
	requireUnusable := func(nodes ...*node) {
		for _, n := range nodes {
			n.restart()
			require.ErrorIs(t, n.stage(id), volume.ErrPrecondition)
			require.ErrorIs(t, n.publish(id), volume.ErrPrecondition)
		}
	}
	m := from.moveTo(to, id)
	requireUnusable(to)
	require.ErrorIs(t, m.activate(), volume.ErrPrecondition)
	m.finish()
	requireUnusable(from, to)
	m.finish()
	require.NoError(t, m.activate())
	require.NoError(t, m.activate())
	requireUnusable(from)
	to.requireRecords(id, records)
}

func TestPublishStagesAgainAfterAMoveTookTheStagedMount(t *testing.T) {
	t.Parallel()
	from, to := newPair(t, sandbox.XFSDisk)
	for name, options := range map[string][]func(*volume.Spec){"filesystem": nil, "block": {block}} {
		id := from.create(name, options...)
		records := from.run(id).stop()
		m := from.moveTo(to, id)
		m.finish()
		require.NoError(t, m.unseal())
		require.NoError(t, from.publish(id), name)
		from.requireRecords(id, records)
	}
}

// A publish has no passphrase, so it could not undo the unstage if the move were cancelled.
func TestEncryptedVolumeIsLeftForKubeletToUnstage(t *testing.T) {
	framework.Slow(t)
	t.Parallel()
	from, to := newPair(t, sandbox.XFSDisk)
	if !from.Status().Fscrypt {
		t.Skip("the kernel lacks fscrypt")
	}
	id := from.create("secret", encrypted)
	records := from.run(id).stop()
	m := from.moveTo(to, id)
	m.requireHeld()
	require.NoError(t, m.unseal())
	require.NoError(t, from.publish(id))
	from.requireRecords(id, records)
}

// replay gives every request of a move again, but for the one that its outcome rules out.
func (m *move) replay(committed bool) {
	ctx := m.t.Context()
	_ = m.to.Receive(ctx, m.receive)
	for _, m.final = range []bool{false, true} {
		_, err := m.send()
		require.Error(m.t, err)
	}
	if committed {
		_, _ = m.activate(), m.from.Discard(ctx, m.source)
	} else {
		_, _ = m.unseal(), m.to.Discard(ctx, m.target)
	}
}

func TestLateRequestsOfEarlierMovesAreHarmless(t *testing.T) {
	t.Parallel()
	a, b := newPair(t, sandbox.XFSDisk)
	id := a.create("data")
	a.run(id).stop()
	aborted := a.moveTo(b, id)
	aborted.finish()
	require.NoError(t, aborted.unseal())
	there := a.moveTo(b, id)
	there.complete()
	back := b.moveTo(a, id)
	back.complete()

	writer := a.run(id)
	m := a.moveTo(b, id)
	requireHarmless := func() {
		before := [][]volume.Image{a.List(), b.List()}
		aborted.replay(false)
		require.Error(t, aborted.activate())
		there.replay(true)
		back.replay(true)
		after := [][]volume.Image{a.List(), b.List()}
		require.Equal(t, before, after)
	}
	m.await(volume.SendCaughtUp)
	requireHarmless()
	records := writer.stop()
	m.finish()
	requireHarmless()
	require.NoError(t, m.activate())
	requireHarmless()
	b.requireRecords(id, records)
}

func TestReceiveThatComesAfterItsDiscardMakesNoImage(t *testing.T) {
	t.Parallel()
	from, to := newPair(t, sandbox.Ext4Disk)
	id := from.createFilled("data", volume.MiB)
	m := from.moveTo(to, id)
	require.NoError(t, m.unseal())
	require.NoError(t, to.Discard(t.Context(), m.target))
	require.ErrorIs(t, to.Receive(t.Context(), m.receive), volume.ErrStale)

	// The discard may even overtake the first request.
	overtaken, err := from.Offer(from.image(id).Ref())
	require.NoError(t, err)
	require.NoError(t, to.Discard(t.Context(), overtaken.Image.Ref()))
	require.ErrorIs(t, to.Receive(t.Context(), overtaken), volume.ErrStale)
	require.Empty(t, to.List())

	next := overtaken.Image.Ref()
	next.Generation++
	require.NoError(t, from.Unseal(t.Context(), next))
	from.moveTo(to, id).complete()
}

func TestDiscardNeverRemovesALiveImage(t *testing.T) {
	t.Parallel()
	from, to := newPair(t, sandbox.Ext4Disk)
	id := from.createFilled("data", volume.MiB)
	m := from.moveTo(to, id)
	require.ErrorIs(t, from.Discard(t.Context(), m.source), volume.ErrPrecondition)
	m.complete()
	require.NoError(t, to.Discard(t.Context(), m.target))
	require.ErrorIs(t, to.Discard(t.Context(), to.image(id).Ref()), volume.ErrPrecondition)
	require.Equal(t, volume.Live, to.image(id).State)
}

func TestDeletingASourceEndsItsMove(t *testing.T) {
	t.Parallel()
	from, to := newPair(t, sandbox.XFSDisk)
	id := from.createFilled("data", 8*volume.MiB)
	from.fixture.holdAfter(volume.MiB)
	m := from.moveTo(to, id)
	m.until(func(progress volume.Progress, _ error) bool { return progress.Done > 0 })
	require.NoError(t, from.Delete(t.Context(), id))
	require.Zero(t, from.Status().Pools[0].Promised)
	require.ErrorIs(t, m.activate(), volume.ErrPrecondition)
}
