package integration

import (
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

func TestStackedMountsAreAllRemoved(t *testing.T) {
	t.Parallel()
	d := newDriver(t)
	for _, format := range []volume.Format{volume.Ext4, volume.Block} {
		t.Run(string(format), func(t *testing.T) {
			v := d.MustMount(t, smallVolume(t, format))
			for range 2 {
				require.NoError(t, filesystem.Bind(v.Target, v.Target, filesystem.Flags{}))
			}
			require.Len(t, mountsAt(t, v.Target), 3)
			destroy(t, d, v)
			d.RequireEmpty(t)
		})
	}
}

func TestUnpublishKeepsWhatLiesUnderTheMountPoint(t *testing.T) {
	t.Parallel()
	d := newDriver(t)
	v := d.MustCreate(t, smallVolume(t, volume.Ext4))
	require.NoError(t, os.Mkdir(v.Target, 0o750))
	writeData(t, v)
	require.NoError(t, d.Mount(t.Context(), v))
	requireCode(t, codes.FailedPrecondition, d.Unpublish(t.Context(), v), "mount point is kept")
	requireData(t, v)
}

func TestOneVolumeIsNeverTakenForAnother(t *testing.T) {
	t.Parallel()
	d := newDriver(t)
	owner := d.MustMount(t, sandbox.Volume{Name: "owner", Size: small})
	writeData(t, owner)
	other := d.MustMount(t, sandbox.Volume{Name: "other", Size: small})

	wrongStaging := beside(other, "second")
	wrongStaging.Staging = owner.Staging
	requireCode(t, codes.FailedPrecondition, d.Stage(t.Context(), wrongStaging), "something else is mounted")
	requireCode(t, codes.FailedPrecondition, d.Publish(t.Context(), wrongStaging), "not staged")
	require.NoError(t, d.Unstage(t.Context(), wrongStaging))
	require.Len(t, mountsAt(t, owner.Staging), 1)

	other.Target = owner.Target
	requireCode(t, codes.FailedPrecondition, d.Publish(t.Context(), other), "something else is mounted")
	requireCode(t, codes.FailedPrecondition, d.Unpublish(t.Context(), other), "another volume")
	requireData(t, owner)
}

func TestKubeletsFolderMayBeASymlinkAndHoldSpaces(t *testing.T) {
	t.Parallel()
	d := newDriver(t)
	folder, link := filepath.Join(d.Dir, "mounts", `my kubelet\dir`), filepath.Join(d.Dir, "kubelet")
	require.NoError(t, os.MkdirAll(folder, 0o750))
	require.NoError(t, os.Symlink(folder, link))
	for _, format := range []volume.Format{volume.Ext4, volume.Block} {
		t.Run(string(format), func(t *testing.T) {
			v := d.MustCreate(t, smallVolume(t, format))
			v.Staging, v.Target = link+"/global mount/", link+"//pod 1"
			for range 2 {
				require.NoError(t, d.Mount(t.Context(), v))
			}
			require.Len(t, mountsAt(t, folder+"/pod 1"), 1)
			destroy(t, d, v)
			d.RequireEmpty(t)
		})
	}
}

func TestUnstageBeforeUnpublishNeverPullsTheDeviceAway(t *testing.T) {
	t.Parallel()
	d := newDriver(t)
	for format, code := range map[volume.Format]codes.Code{volume.Ext4: codes.OK, volume.Block: codes.FailedPrecondition} {
		v := d.MustMount(t, smallVolume(t, format))
		requireCode(t, code, d.Unstage(t.Context(), v))
		writeData(t, v)
		requireCode(t, codes.FailedPrecondition, d.Delete(t.Context(), v))
		destroy(t, d, v)
		d.RequireEmpty(t)
	}
}

// attach makes a loop device that is not the driver's.
func attach(t *testing.T, path string) loop.Device {
	t.Helper()
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(t, err)
	defer file.Close()
	device, err := loop.Attach(file, loop.Options{SectorSize: 4096})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, device.Detach()) })
	return device
}

// kubelet attaches a device of its own on every block volume.
func TestDeviceStackedOnABlockVolumeIsLeftToItsOwner(t *testing.T) {
	t.Parallel()
	d := newDriver(t)
	v := d.MustMount(t, smallVolume(t, volume.Block))
	writeData(t, v)
	stacked := attach(t, devicesOf(t, d, v)[0].Path())

	require.NoError(t, d.Unpublish(t.Context(), v))
	requireCode(t, codes.FailedPrecondition, d.Unstage(t.Context(), v), "still held open")
	requireCode(t, codes.FailedPrecondition, d.Delete(t.Context(), v))
	through := v
	through.Target = stacked.Path()
	requireData(t, through)

	require.NoError(t, stacked.Detach())
	destroy(t, d, v)
	d.RequireEmpty(t)
}

func TestMountLeakedIntoAnotherNamespaceKeepsTheVolumeInUse(t *testing.T) {
	framework.Slow(t)
	t.Parallel()
	d := newDriver(t)
	v := d.MustMount(t, smallVolume(t, volume.Ext4))
	writeData(t, v)
	// A detached clone shows in no mount table, like a mount in another namespace.
	fd, err := unix.OpenTree(unix.AT_FDCWD, v.Target, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	require.NoError(t, err)
	leak := os.NewFile(uintptr(fd), "leak")
	defer leak.Close()
	device := devicesOf(t, d, v)

	requireCode(t, codes.FailedPrecondition, d.Unmount(t.Context(), v), "still held open")
	requireCode(t, codes.FailedPrecondition, d.Delete(t.Context(), v), "in use")
	require.NoError(t, d.Mount(t.Context(), v))
	require.Equal(t, device, devicesOf(t, d, v), "a second device would mount the filesystem twice")
	requireData(t, v)

	require.NoError(t, leak.Close())
	destroy(t, d, v)
	d.RequireEmpty(t)
}

// Unstage has succeeded by the time the leak ends, so nobody will call it again.
func TestVolumeCanBeDeletedOnceALeakedBindIsGone(t *testing.T) {
	t.Parallel()
	d := newDriver(t)
	v := d.MustMount(t, smallVolume(t, volume.Ext4))
	leak := beside(v, "leak").Target
	require.NoError(t, os.Mkdir(leak, 0o750))
	require.NoError(t, filesystem.Bind(v.Target, leak, filesystem.Flags{}))
	require.NoError(t, d.Unmount(t.Context(), v))
	requireCode(t, codes.FailedPrecondition, d.Delete(t.Context(), v), "in use")

	require.NoError(t, filesystem.Unmount(leak))
	require.NoError(t, d.Delete(t.Context(), v))
	d.RequireEmpty(t)
}

func TestDeleteLeavesAnOperatorsDeviceAlone(t *testing.T) {
	t.Parallel()
	d := newDriver(t)
	v := atRest(t, d, smallVolume(t, volume.Ext4))
	device := attach(t, d.ImagePath(v.ID))
	requireCode(t, codes.FailedPrecondition, d.Delete(t.Context(), v), device.Path())
	require.Len(t, devicesOf(t, d, v), 1)
}
