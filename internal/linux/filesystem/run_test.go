package filesystem

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFailedWriteOfE2fsckBlamesTheDisk(t *testing.T) {
	for output, want := range map[string]syscall.Errno{
		"Error writing block 1 (Success). UNEXPECTED INCONSISTENCY": syscall.EIO,
		"Error writing block 7 (No space left on device).":          syscall.ENOSPC,
	} {
		cause, blamed := diskCause(output)
		require.True(t, blamed, output)
		require.Equal(t, want, cause, output)
	}
	_, blamed := diskCause("Root inode is not a directory. UNEXPECTED INCONSISTENCY")
	require.False(t, blamed)
}
