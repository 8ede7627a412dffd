package integration

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/linux/filesystem"
	"github.com/satchel-csi/satchel/internal/linux/loop"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
)

// onEachFilesystem gives a test a driver of its own, and a published volume that holds data.
func onEachFilesystem(t *testing.T, test func(*testing.T, framework.Standalone, sandbox.Volume)) {
	t.Helper()
	for _, format := range filesystems {
		t.Run(string(format), func(t *testing.T) {
			t.Parallel()
			d := newDriver(t)
			v := d.MustMount(t, smallVolume(t, format))
			writeData(t, v)
			test(t, d, v)
		})
	}
}

// abandonFrozen does what a backup hook does that dies. A test that fails leaves nothing frozen.
func abandonFrozen(t *testing.T, d framework.Standalone, v sandbox.Volume) {
	t.Helper()
	top, err := openTop(v)
	require.NoError(t, err)
	require.NoError(t, errors.Join(filesystem.Freeze(top), top.Close()))
	t.Cleanup(func() {
		for _, device := range devicesOf(t, d, v) {
			if mounted, err := filesystem.Mount(device.Path(), v.Format, filesystem.Flags{}); err == nil {
				_ = filesystem.Thaw(mounted.Top)
				mounted.Close()
			}
		}
	})
}

func TestFrozenVolumeIsThawedOnceNoWorkloadUsesIt(t *testing.T) {
	t.Parallel()
	onEachFilesystem(t, func(t *testing.T, d framework.Standalone, v sandbox.Volume) {
		t.Helper()
		ctx, second := t.Context(), beside(v, "second")
		abandonFrozen(t, d, v)
		require.NoError(t, errors.Join(d.Stage(ctx, v), d.Publish(ctx, second), d.Unpublish(ctx, second)))
		require.True(t, isFrozen(t, v), "the hook of a workload that runs may yet thaw it")
		require.NoError(t, d.Unpublish(ctx, v))
		require.False(t, isFrozen(t, v))

		abandonFrozen(t, d, v)
		require.NoError(t, d.Publish(ctx, v))
		require.False(t, isFrozen(t, v))

		abandonFrozen(t, d, v)
		d.Crash(t) // which forgets the staging path
		require.NoError(t, d.Unmount(ctx, v))
		require.Empty(t, devicesOf(t, d, v))
		require.NoError(t, d.Mount(ctx, v))
		requireData(t, v)
	})
}

func TestVolumeThatWasUnmountedWhileFrozenIsThawed(t *testing.T) {
	t.Parallel()
	onEachFilesystem(t, func(t *testing.T, d framework.Standalone, v sandbox.Volume) {
		t.Helper()
		strand := func() {
			abandonFrozen(t, d, v)
			require.NoError(t, errors.Join(filesystem.Unmount(v.Target), filesystem.Unmount(v.Staging)))
		}
		strand()
		require.NoError(t, d.Stage(t.Context(), v))
		require.False(t, isFrozen(t, v))
		strand()
		require.ErrorIs(t, devicesOf(t, d, v)[0].Detach(), loop.ErrHeld) // so the device goes with the thaw
		require.NoError(t, d.Stage(t.Context(), v))
		require.False(t, isFrozen(t, v))
		strand()
		require.NoError(t, d.Unstage(t.Context(), v))
		require.Empty(t, devicesOf(t, d, v))
	})
}

func TestPrivateCopyOfTheStagingMountDoesNotHoldUpUnstage(t *testing.T) {
	t.Parallel()
	onEachFilesystem(t, func(t *testing.T, d framework.Standalone, v sandbox.Volume) {
		t.Helper()
		for _, calls := range [][]func(context.Context, sandbox.Volume) error{
			{d.Unpublish, d.Unstage}, {d.Unstage, d.Unpublish},
		} {
			framework.CopyMounts(t, filepath.Dir(v.Staging))
			require.NoError(t, calls[0](t.Context(), v))
			require.NoError(t, calls[1](t.Context(), v))
			require.Empty(t, devicesOf(t, d, v))
			require.DirExists(t, v.Staging, "the folder is the caller's")
			require.NoError(t, d.Mount(t.Context(), v))
			requireData(t, v)
		}
	})
}

func TestFilesystemThatHasShutDownIsMountedAfreshForTheNextWorkload(t *testing.T) {
	t.Parallel()
	onEachFilesystem(t, func(t *testing.T, d framework.Standalone, v sandbox.Volume) {
		t.Helper()
		ctx, next := t.Context(), beside(v, "next")
		framework.CopyMounts(t, filepath.Dir(v.Staging))
		framework.ShutDownXFS(t, v.Target)
		requireCode(t, codes.FailedPrecondition, d.Publish(ctx, next), "stopped after an error", v.Target)
		require.NoError(t, d.Unpublish(ctx, v))
		require.NoError(t, d.Publish(ctx, next))
		requireData(t, next)
		writeData(t, next)

		framework.ShutDownXFS(t, next.Target)
		require.NoError(t, errors.Join(d.Unpublish(ctx, next), d.Stage(ctx, v)))
		require.NoError(t, os.WriteFile(filepath.Join(v.Staging, "more"), nil, 0o600))
		destroy(t, d, v)
		d.RequireEmpty(t)
	})
}

// kubelet believes the volume staged throughout, and repeats only the publish.
func TestPublishThatFailsToMountAfreshCanBeRepeated(t *testing.T) {
	framework.Slow(t)
	t.Parallel()
	onEachFilesystem(t, func(t *testing.T, d framework.Standalone, v sandbox.Volume) {
		t.Helper()
		fd, err := unix.OpenTree(unix.AT_FDCWD, v.Target, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		require.NoError(t, err)
		leak := os.NewFile(uintptr(fd), "leak")
		defer leak.Close()
		framework.ShutDownXFS(t, v.Target)
		require.NoError(t, d.Unpublish(t.Context(), v))
		requireCode(t, codes.FailedPrecondition, d.Publish(t.Context(), v), "another namespace")
		require.NoError(t, d.Unpublish(t.Context(), v), "that pod is deleted")

		require.NoError(t, leak.Close())
		d.Crash(t)
		require.NoError(t, d.Publish(t.Context(), v))
		requireData(t, v)
		writeData(t, v)
	})
}

func TestVolumeThatAFullPoolHasStoppedWorksForTheNextWorkload(t *testing.T) {
	framework.Slow(t)
	t.Parallel()
	d := framework.NewStandalone(t, sandbox.Ext4Disk, 512*volume.MiB)
	v := d.MustMount(t, smallVolume(t, volume.Ext4))
	writeData(t, v)
	foreign := fillUp(t, d.Pool)
	require.Eventually(t, func() bool {
		return errors.Is(writeAt(v.Target+"/more", noise("more", volume.MiB), 0), unix.EROFS)
	}, patience, poll)
	require.NoError(t, d.Unpublish(t.Context(), v))
	require.NoError(t, os.Truncate(foreign, 0))
	require.NoError(t, d.Publish(t.Context(), v))
	requireData(t, v)
	writeData(t, v)
}

func TestEncryptedFilesystemThatHasShutDownWaitsForAStage(t *testing.T) {
	t.Parallel()
	requireFscrypt(t)
	d := newDriver(t)
	v := d.MustMount(t, encryptedVolume("stopped"))
	writeData(t, v)
	framework.ShutDownXFS(t, v.Staging)
	require.NoError(t, d.Unpublish(t.Context(), v))
	requireCode(t, codes.FailedPrecondition, d.Publish(t.Context(), v), "stop every pod")
	require.NoError(t, d.Mount(t.Context(), v))
	requireData(t, v)
	writeData(t, v)
}
