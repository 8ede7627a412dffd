package integration

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/linux/filesystem"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
)

const frozeMessage = "froze and thawed a volume"

// hashesOnly makes every copy of a volume that is being written end in a freeze.
const hashesOnly = "--track-changes=false"

func TestCopyThatCannotFitTheFreezeIsRefusedWithoutOneAndBacksOff(t *testing.T) {
	t.Parallel()
	d := newDriver(t, hashesOnly, "--max-freeze", "1ns")
	v := d.MustMount(t, sandbox.Volume{Name: t.Name(), Size: roomy, Format: volume.Ext4})
	writer := startWriter(t, v)
	gate := holdWhileFrozen(t, d, v, writer)
	_, first := d.Snapshot(t.Context(), v, "snapshot")
	gate.open()
	requireCode(t, codes.FailedPrecondition, first, "track changes", "--max-freeze", "the next attempt")
	require.NotContains(t, d.Log(), frozeMessage)
	require.NoFileExists(t, d.RecordPath(volume.NewID(volume.KindSnapshot, "snapshot")))

	// A retry that read the volume again would not get past the gate.
	gate = holdReads(t, d.ImagePath(v.ID), always)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, err := d.Snapshot(ctx, v, "snapshot")
	require.EqualError(t, err, first.Error())
	_, err = d.Create(ctx, copyFrom(v.ID, v, "clone"))
	require.EqualError(t, err, first.Error())
	gate.open()

	// Stopping the workload is a way out, at once.
	require.NoError(t, writer.Stop())
	require.NoError(t, d.Unmount(t.Context(), v))
	requireFaithful(t, d, copyFrom(mustSnapshot(t, d, v, "snapshot"), v, "restore"), writer.Acknowledged())
}

func TestFreezeEndsOnTimeWhileTheCopyIsStuck(t *testing.T) {
	t.Parallel()
	const limit = 2 * time.Second
	d := newDriver(t, hashesOnly, "--max-freeze", limit.String())
	v := d.MustMount(t, sandbox.Volume{Name: t.Name(), Size: roomy, Format: volume.Ext4})
	writer := startWriter(t, v)
	gate := holdWhileFrozen(t, d, v, writer)
	answer := snapshotLater(t, d, v, "snapshot")
	gate.await(t)
	requireProgress(t, writer)
	require.Greater(t, writer.LongestStall(), limit/4)
	require.Less(t, writer.LongestStall(), 2*limit)

	// What the copy reads from now on may be torn.
	gate.open()
	requireCode(t, codes.FailedPrecondition, <-answer, "track changes")
	require.NoError(t, writer.Stop())
	destroy(t, d, v)
	d.RequireEmpty(t)
}

func TestVolumeLeftFrozenByACrashIsThawedAtStart(t *testing.T) {
	t.Parallel()
	d := newDriver(t, hashesOnly)
	for _, format := range filesystems {
		t.Run(string(format), func(t *testing.T) {
			v := d.MustMount(t, sandbox.Volume{Name: t.Name(), Size: roomy, Format: format})
			writer := startWriter(t, v)
			gate := holdWhileFrozen(t, d, v, writer)
			answer := snapshotLater(t, d, v, t.Name())
			gate.await(t)
			d.Kill()
			gate.open()
			requireCode(t, codes.Unavailable, <-answer)
			require.True(t, isFrozen(t, v))

			// The resumed copy is held, so it is not what thaws.
			gate = holdReads(t, d.ImagePath(v.ID), always)
			require.NoError(t, d.Start(t.Context()))
			requireProgress(t, writer)
			acknowledged := writer.Acknowledged()
			gate.open()
			requireFaithful(t, d, copyFrom(mustSnapshot(t, d, v, t.Name()), v, "restore"), acknowledged)
		})
	}
}

func TestSIGTERMThawsAVolumeThatIsBeingCopied(t *testing.T) {
	framework.Slow(t)
	t.Parallel()
	d := newDriver(t, hashesOnly, "--max-freeze", "1h")
	v := d.MustMount(t, sandbox.Volume{Name: t.Name(), Size: roomy, Format: volume.Ext4})
	writer := startWriter(t, v)
	gate := holdWhileFrozen(t, d, v, writer)
	answer := snapshotLater(t, d, v, "snapshot")
	gate.await(t)
	stopped := make(chan error, 1)
	go func() { stopped <- d.Stop() }()
	requireProgress(t, writer)
	gate.open()
	require.NoError(t, <-stopped)
	requireCode(t, codes.Unavailable, <-answer)

	acknowledged := writer.Acknowledged()
	require.NoError(t, d.Start(t.Context()))
	requireFaithful(t, d, copyFrom(mustSnapshot(t, d, v, "snapshot"), v, "restore"), acknowledged)
}

func TestFreezeBySomeoneElseIsLeftInPlace(t *testing.T) {
	t.Parallel()
	for _, disk := range poolDisks {
		t.Run(string(disk)+" pool", func(t *testing.T) {
			t.Parallel()
			d := framework.NewStandalone(t, disk, volume.GiB)
			v := d.MustMount(t, smallVolume(t, volume.Ext4))
			writeData(t, v)
			top, err := openTop(v)
			require.NoError(t, err)
			defer top.Close()
			require.NoError(t, filesystem.Freeze(top))
			defer func() { require.NoError(t, filesystem.Thaw(top)) }()

			requireDataOf(t, v, d.MustMount(t, copyFrom(mustSnapshot(t, d, v, "snapshot"), v, "restore")))
			d.Crash(t)
			require.True(t, isFrozen(t, v))
		})
	}
}
