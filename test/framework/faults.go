package framework

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/satchel-csi/satchel/internal/volume"
)

// Squeeze takes all but some of a disk's free space, as another program would, and returns the way to give it back.
func Squeeze(tb testing.TB, disk string, leave volume.Bytes) (release func()) {
	tb.Helper()
	file, err := os.CreateTemp(disk, "foreign")
	require.NoError(tb, err)
	defer file.Close()
	Commit(tb, disk)
	var stat unix.Statfs_t
	require.NoError(tb, unix.Statfs(disk, &stat))
	require.NoError(tb, unix.Fallocate(int(file.Fd()), 0, 0, int64(stat.Bavail)*stat.Frsize-int64(leave)))
	Commit(tb, disk)
	return func() {
		require.NoError(tb, os.Truncate(file.Name(), 0))
		Commit(tb, disk)
	}
}

// Commit syncs a disk's filesystem. btrfs counts its free space only as it commits.
func Commit(tb testing.TB, disk string) {
	tb.Helper()
	dir, err := os.Open(disk)
	require.NoError(tb, err)
	defer dir.Close()
	require.NoError(tb, unix.Syncfs(int(dir.Fd())))
}

// FailExt4 makes the ext4 filesystem at a path meet an error.
func FailExt4(tb testing.TB, path string) {
	tb.Helper()
	var stat unix.Stat_t
	require.NoError(tb, unix.Stat(path, &stat))
	device, err := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev)))
	require.NoError(tb, err)
	require.Contains(tb, device, "/loop", "%s is not on a volume", path)
	require.NoError(tb, os.WriteFile(filepath.Join("/sys/fs/ext4", filepath.Base(device), "trigger_fs_error"), []byte("a test"), 0o200))
}

// ShutDownXFS shuts down the XFS filesystem that is mounted at a path. ext4 obeys the same call.
func ShutDownXFS(tb testing.TB, path string) {
	tb.Helper()
	const goingDown, flushLog = 0x8004587d, 1 // XFS_IOC_GOINGDOWN, and EXT4_IOC_SHUTDOWN
	var stat, parent unix.Stat_t
	require.NoError(tb, unix.Stat(path, &stat))
	require.NoError(tb, unix.Stat(filepath.Dir(path), &parent))
	require.NotEqual(tb, parent.Dev, stat.Dev, "%s is no mount point", path)
	dir, err := os.Open(path)
	require.NoError(tb, err)
	defer dir.Close()
	require.NoError(tb, unix.IoctlSetPointerInt(int(dir.Fd()), goingDown, flushLog))
}

// CopyMounts keeps a private copy of the mounts below dir, as a container that is given the node's root without
// propagation does. Unlike a new namespace, it holds no other test's mounts.
func CopyMounts(tb testing.TB, dir string) {
	tb.Helper()
	tree, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	require.NoError(tb, err)
	tb.Cleanup(func() { unix.Close(tree) })
	private := unix.MountAttr{Propagation: unix.MS_PRIVATE}
	require.NoError(tb, unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &private))
}

// WriteAndDelete leaves a volume with blocks that its image holds and its filesystem no longer uses.
func WriteAndDelete(tb testing.TB, dir string, size volume.Bytes) {
	tb.Helper()
	file, err := os.CreateTemp(dir, "garbage")
	require.NoError(tb, err)
	defer file.Close()
	_, err = file.Write(make([]byte, size))
	require.NoError(tb, err)
	require.NoError(tb, file.Sync())
	// XFS frees an unlinked file in the background, and a truncated one at once.
	require.NoError(tb, file.Truncate(0))
	require.NoError(tb, os.Remove(file.Name()))
	require.NoError(tb, unix.Syncfs(int(file.Fd())))
}
