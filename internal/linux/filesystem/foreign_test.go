package filesystem

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/satchel-csi/satchel/internal/volume"
)

func TestInspectRefusesSuperblocksThatReachBeyondTheirImage(t *testing.T) {
	type spoil struct {
		offset int
		bytes  []byte
		reason string
	}
	ones := bytes.Repeat([]byte{0xff}, 8)
	for format, spoils := range map[volume.Format][]spoil{
		volume.Ext4: {
			{ext4Super + 0xe4, []byte{1, 8}, "another device"},
			{ext4Super + 0xd7, []byte{1}, "another device"},
			{ext4Super + 0xe0, make([]byte, 4), "another device"},
			{ext4Super + 0x5d, []byte{0x4}, "fast_commit"},
			{ext4Super + 0x150, ones[:4], "does not fit"},
			{ext4Super + 0x18, ones[:4], "does not fit"},
		},
		volume.XFS: {
			{48, make([]byte, 8), "another device"},
			{23, []byte{1}, "another device"},
			{101, []byte{0xa4}, "old format"},
			{8, ones, "does not fit"},
		},
	} {
		spec := volume.DefaultSpec(format).SizedFor(1)
		image, err := os.Create(filepath.Join(t.TempDir(), "image"))
		require.NoError(t, err)
		t.Cleanup(func() { image.Close() })
		require.NoError(t, image.Truncate(int64(spec.Size)))
		require.NoError(t, Format(t.Context(), image, spec))
		found, err := Inspect(image, spec.Size)
		require.NoError(t, err)
		assert.Equal(t, Foreign{Format: format, Size: spec.Size, Unit: 4096}, found)
		_, err = Inspect(image, spec.Size-4096)
		require.ErrorContains(t, err, "does not fit")

		for _, s := range spoils {
			head, err := io.ReadAll(io.NewSectionReader(image, 0, 4096))
			require.NoError(t, err)
			copy(head[s.offset:], s.bytes)
			_, err = Inspect(bytes.NewReader(head), spec.Size)
			require.ErrorIs(t, err, volume.ErrPrecondition)
			assert.ErrorContains(t, err, s.reason, "%s at %d", format, s.offset)
		}
	}
}
