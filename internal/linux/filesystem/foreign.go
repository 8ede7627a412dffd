package filesystem

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math/bits"
	"os"
	"slices"

	"github.com/satchel-csi/satchel/internal/volume"
)

// Foreign is a filesystem that a workload has written to a block volume, as its superblock describes it.
type Foreign struct {
	Format volume.Format
	Size   volume.Bytes
	// Unit is its smallest read or write. It cannot be mounted from a device with larger sectors.
	Unit volume.Bytes
}

// Inspect reads the superblock of an image that has size bytes. It writes nothing, and believes nothing. The error is
// ErrPrecondition unless the image starts with a filesystem that may be handed to the kernel.
func Inspect(image io.ReaderAt, size volume.Bytes) (found Foreign, err error) {
	head := make([]byte, 4096)
	if _, err := image.ReadAt(head, 0); err != nil {
		return Foreign{}, fmt.Errorf("read the superblock: %w", err)
	}
	switch {
	case isXFS(head):
		found, err = inspectXFS(head)
	case isExt4(head):
		found, err = inspectExt4(head)
	default:
		err = volume.ErrPrecondition.Errorf("it holds no ext4 or XFS filesystem (one in a partition does not count)")
	}
	switch {
	case err != nil:
		return Foreign{}, err
	case found.Size <= 0 || found.Size > size:
		return Foreign{}, volume.ErrPrecondition.Errorf(
			"its %s filesystem does not fit into its %s, so it is cut short or damaged", found.Format, size)
	}
	return found, nil
}

func inspectExt4(head []byte) (Foreign, error) {
	// From struct ext4_super_block.
	const (
		blocksLow, blockShift, compat, incompat              = 0x04, 0x18, 0x5c, 0x60
		journalUUID, journalInode, journalDevice, blocksHigh = 0xd0, 0xe0, 0xe4, 0x150
		hasJournal, hasFastCommit, is64Bit, largestShift     = 0x4, 0x400, 0x80, 6
	)
	super := head[ext4Super:]
	field := func(offset int) uint32 { return binary.LittleEndian.Uint32(super[offset:]) }
	namesJournal := slices.Max(super[journalUUID:journalInode]) != 0 || field(journalDevice) != 0
	switch {
	case field(compat)&hasJournal == 0:
		// Snapshots and standbys show a volume as a power cut would leave it.
		return Foreign{}, volume.ErrPrecondition.Errorf("its ext4 filesystem has no journal, which tune2fs -j adds")
	case field(compat)&hasFastCommit != 0:
		// If its area for fast commits is full, the kernel cannot replay the journal, and e2fsck discards all of it.
		return Foreign{}, volume.ErrPrecondition.Errorf("its ext4 filesystem has fast_commit, which can lose synced " +
			"writes: unmount the source cleanly, run tune2fs -O ^fast_commit on it, and copy it again")
	case namesJournal || field(journalInode) == 0:
		// The kernel would open whichever of the node's devices the superblock names.
		return Foreign{}, volume.ErrPrecondition.Errorf("its ext4 filesystem keeps its journal on another device")
	}
	blocks := uint64(field(blocksLow))
	if field(incompat)&is64Bit != 0 {
		blocks |= uint64(field(blocksHigh)) << 32
	}
	block := volume.KiB << min(field(blockShift), largestShift)
	return Foreign{Format: volume.Ext4, Size: sizeOf(blocks, block), Unit: block}, nil
}

func inspectXFS(head []byte) (Foreign, error) {
	// From struct xfs_dsb.
	const (
		block, dataBlocks, realtimeBlocks, logStart, version, sector = 4, 8, 16, 48, 100, 102
		versionMask, withChecksums                                   = 0xf, 5
	)
	order := binary.BigEndian
	switch {
	case order.Uint16(head[version:])&versionMask != withChecksums:
		return Foreign{}, volume.ErrPrecondition.Errorf("its xfs filesystem has the old format, without checksums")
	case order.Uint64(head[logStart:]) == 0 || order.Uint64(head[realtimeBlocks:]) != 0:
		return Foreign{}, volume.ErrPrecondition.Errorf("its xfs filesystem keeps its log or its data on another device")
	}
	return Foreign{
		Format: volume.XFS,
		Size:   sizeOf(order.Uint64(head[dataBlocks:]), volume.Bytes(order.Uint32(head[block:]))),
		Unit:   volume.Bytes(order.Uint16(head[sector:])),
	}, nil
}

// sizeOf returns 0 for more than any volume has.
func sizeOf(blocks uint64, block volume.Bytes) volume.Bytes {
	overflow, size := bits.Mul64(blocks, uint64(block))
	if overflow != 0 || size > uint64(volume.MaxSize) {
		return 0
	}
	return volume.Bytes(size)
}

// Verify checks all of a filesystem that Inspect has found in an image that is not attached, durably. It replays
// ext4's journal, and makes the repairs that need no person. XFS verifies its metadata as it reads them.
func (f Foreign) Verify(ctx context.Context, image *os.File, size volume.Bytes) (Foreign, error) {
	if f.Format != volume.Ext4 {
		return f, nil
	}
	if err := repairExt4(ctx, image.Name()); err != nil {
		return Foreign{}, err
	}
	if err := image.Sync(); err != nil {
		return Foreign{}, err
	}
	// The journal may have held another superblock.
	return Inspect(image, size)
}
