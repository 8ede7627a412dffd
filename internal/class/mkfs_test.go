package class

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/satchel-csi/satchel/internal/volume"
)

func TestFastCommitIsRefusedAndMayBeTurnedOff(t *testing.T) {
	for _, typed := range []string{"-O fast_commit", "-Ofast_commit", "-O large_dir,fast_commit"} {
		_, err := Parse(map[string]string{"mkfsOptions": typed}, volume.Ext4)
		require.ErrorIs(t, err, volume.ErrInvalid, typed)
		require.ErrorContains(t, err, "can lose synced writes", typed)
	}
	for typed, want := range map[string]string{"-O ^fast_commit": "", "-L fast_commit": "-L fast_commit"} {
		got, err := Parse(map[string]string{"mkfsOptions": typed}, volume.Ext4)
		require.NoError(t, err, typed)
		require.Equal(t, want, got.Spec.MkfsOptions, typed)
	}
}
