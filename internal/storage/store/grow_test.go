package store_test

import (
	"encoding/binary"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/satchel-csi/satchel/internal/demo/commitlog"
	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/volume"
)

func TestCloneOfXFSThatHasJustGrownMounts(t *testing.T) {
	t.Parallel()
	n := newNode(t, sandbox.XFSDisk)
	n.config.Pools[0].Overcommit = 2
	n.restart()
	id := n.create("data", func(spec *volume.Spec) { spec.Format, spec.Size = volume.XFS, volume.XFS.MinSize() })
	n.mount(id)
	n.unpublish(id)
	n.unstage(id)
	n.mount(id) // with an empty log
	// The first growth adds an allocation group. The second changes that group, and replaces the first in the log.
	for range 2 {
		_, err := n.Grow(t.Context(), id, n.image(id).Spec.Size+8*volume.MiB)
		require.NoError(t, err)
		_, err = n.Expand(t.Context(), id, n.target(id), volume.Range{})
		require.NoError(t, err)
	}
	require.NoError(t, os.WriteFile(n.log(id), []byte("kept"), 0o600))
	spec := n.image(id).Spec
	clone, err := n.Create(t.Context(), volume.Image{ID: volume.NewID(volume.KindVolume, "clone"), Name: "clone", Spec: spec, Source: id})
	require.NoError(t, err)

	file, err := os.Open(n.file(clone.ID))
	require.NoError(t, err)
	defer file.Close()
	var superblock struct {
		_, BlockSize uint32
		Blocks       uint64
	}
	require.NoError(t, binary.Read(file, binary.BigEndian, &superblock))

	n.mount(clone.ID)
	data, err := os.ReadFile(n.log(clone.ID))
	require.NoError(t, err)
	require.Equal(t, "kept", string(data))
	// Some kernels mount it even without this.
	require.EqualValues(t, spec.Size, superblock.Blocks*uint64(superblock.BlockSize), "the size outside the log")
}

func TestWriteThroughVolumeIsClonedWhileWrittenAndGrows(t *testing.T) {
	t.Parallel()
	n := cachelessNode(t, sandbox.XFSDisk)
	id := n.create("data")
	writer := n.run(id)
	before, spec := writer.Acknowledged(), n.image(id).Spec.SizedFor(2*volumeSize)
	clone, err := n.Create(t.Context(), volume.Image{ID: volume.NewID(volume.KindVolume, "clone"), Name: "clone", Spec: spec, Source: id})
	require.NoError(t, err)
	writer.stop()

	n.mount(clone.ID)
	records, err := commitlog.Verify(n.log(clone.ID))
	require.NoError(t, err)
	assert.GreaterOrEqual(t, records, before)
	assert.Equal(t, 2*volumeSize, n.image(clone.ID).Contents.FilesystemSize)
	n.unpublish(clone.ID)
	n.unstage(clone.ID)
	n.command("e2fsck", "-fn", n.file(clone.ID))
}
