package filesystem

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/satchel-csi/satchel/internal/volume"
)

func isXFS(head []byte) bool { return bytes.HasPrefix(head, []byte("XFSB")) }

func formatXFS(ctx context.Context, image *os.File, spec volume.Spec) error {
	version, err := run(ctx, nil, "mkfs.xfs", "-V")
	if err != nil {
		return err
	}
	features, err := xfsFeatures(version)
	if err != nil {
		return err
	}
	// Direct I/O to a file aligns to the device's sectors, not to these. Large ones keep the log's writes
	// whole blocks of the image, also on a device with small ones.
	args := append([]string{
		"-q", "-f", "-K", "-b", "size=4096", "-s", fmt.Sprintf("size=%d", volume.SectorSize),
		"-d", fmt.Sprintf("size=%d", spec.Size),
	}, features...)
	_, err = run(ctx, image, "mkfs.xfs", slices.Concat(args, strings.Fields(spec.MkfsOptions), []string{passedFile})...)
	return err
}

// xfsFeatures pins what Linux 5.14 can mount, because a volume may move to a
// node with an older kernel. mkfs.xfs has no way to start from no features,
// and refuses to turn off one that it does not know.
func xfsFeatures(version string) ([]string, error) {
	var major, minor int
	if _, err := fmt.Sscanf(version, "mkfs.xfs version %d.%d", &major, &minor); err != nil {
		return nil, fmt.Errorf("read the version of mkfs.xfs from %q: %w", version, err)
	}
	args := []string{"-m", "crc=1,finobt=1,rmapbt=0,bigtime=1,inobtcount=1", "-i", "sparse=1"}
	for _, later := range []struct {
		major, minor int
		flag, value  string
	}{
		{5, 19, "-i", "nrext64=0"},
		{6, 10, "-i", "exchange=0"},
		{6, 10, "-n", "parent=0"},
		{6, 13, "-m", "metadir=0"},
	} {
		if major > later.major || (major == later.major && minor >= later.minor) {
			args = append(args, later.flag, later.value)
		}
	}
	return args, nil
}

// xfsGeometry is xfs_fsop_geom_v1, from xfs_fs.h.
type xfsGeometry struct {
	_, _, groupBlocks, _, _, _, _, inodePercent uint32
	blocks, realtimeBlocks, _, logStart         uint64
	_                                           [28]byte
	flags                                       uint32
	_                                           [16]byte
}

func readXFSGeometry(dir *os.File) (geometry xfsGeometry, err error) {
	const iocGeometry = 0x80705864
	err = ioctl(dir, "read the XFS geometry", iocGeometry, &geometry)
	return geometry, err
}

// XFSHasReflinks reports whether the XFS filesystem that dir lies on was made with reflinks.
func XFSHasReflinks(dir *os.File) bool {
	const reflinkFlag = 1 << 20
	geometry, err := readXFSGeometry(dir)
	return err == nil && geometry.flags&reflinkFlag != 0
}

// XFSIsOnOneDevice reports whether the XFS filesystem that dir lies on has no external log and no realtime device.
func XFSIsOnOneDevice(dir *os.File) bool {
	geometry, err := readXFSGeometry(dir)
	return err == nil && geometry.logStart != 0 && geometry.realtimeBlocks == 0
}

func growXFS(dir *os.File, blocks uint64) error {
	// From xfs_fs.h.
	const iocGrow, minGroupBlocks = 0x4010586e, 64
	geometry, err := readXFSGeometry(dir)
	if err != nil {
		return err
	}
	// The kernel drops a last group that is too small, and some fail if nothing is then left to add.
	if rest := blocks % uint64(geometry.groupBlocks); rest < minGroupBlocks {
		blocks -= rest
	}
	if blocks <= geometry.blocks {
		return nil
	}
	request := struct {
		blocks          uint64
		inodePercent, _ uint32
	}{blocks: blocks, inodePercent: geometry.inodePercent}
	return ioctl(dir, "grow XFS", iocGrow, &request)
}
