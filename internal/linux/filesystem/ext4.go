package filesystem

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/satchel-csi/satchel/internal/volume"
)

// ext4Features is pinned, because a volume may move to a node with an older kernel.
//
// meta_bg stands in for resize_inode. It reserves no blocks at format time,
// and lets a filesystem grow to any size without moving anything.
const ext4Features = "none,has_journal,ext_attr,dir_index,filetype,extent,64bit,flex_bg,meta_bg," +
	"sparse_super,large_file,huge_file,dir_nlink,extra_isize,metadata_csum"

func formatExt4(ctx context.Context, image *os.File, spec volume.Spec) error {
	features, extended := ext4Features, "nodiscard,assume_storage_prezeroed=1"
	if spec.Encrypted {
		features += ",encrypt"
	}
	// Small volumes get the blocks and groups of large ones, since they may grow.
	args := []string{
		"-q", "-F", "-T", "default", "-b", "4096", "-I", strconv.Itoa(ext4InodeSize), "-i", strconv.Itoa(bytesPerInode(spec)),
		"-m", "0", "-G", "256", "-e", "remount-ro",
	}
	// The last of a repeated flag wins, so the lists are joined instead.
	for option := range slices.Chunk(strings.Fields(spec.MkfsOptions), 2) {
		switch option[0] {
		case "-O":
			features += "," + option[len(option)-1]
		case "-E":
			extended += "," + option[len(option)-1]
		default:
			args = append(args, option...)
		}
	}
	_, err := run(ctx, image, "mkfs.ext4", append(args, "-O", features, "-E", extended, passedFile)...)
	return err
}

const ext4InodeSize = 256

// bytesPerInode gives a small volume as many inodes as plain mkfs does: four times as many for each byte as a large
// one. It gives fewer if the class asks for large inodes, whose tables would otherwise take up to half of the volume.
func bytesPerInode(spec volume.Spec) int {
	const usual, smallBelow, tableShare = 16384, 512 * volume.MiB, 16
	if spec.Size >= smallBelow {
		return usual
	}
	inodeSize := ext4InodeSize
	for option := range slices.Chunk(strings.Fields(spec.MkfsOptions), 2) {
		if size, err := strconv.Atoi(option[len(option)-1]); err == nil && option[0] == "-I" {
			inodeSize = size
		}
	}
	return min(inodeSize*tableShare, usual)
}

// Offsets in the first block of an ext4 filesystem.
const (
	ext4Super = 1024
	ext4Magic = ext4Super + 0x38
	ext4State = ext4Super + 0x3a
)

// The bits of its state.
const ext4Valid, ext4Errors = 1, 2

func isExt4(head []byte) bool {
	return binary.LittleEndian.Uint16(head[ext4Magic:]) == 0xef53
}

func ext4HasErrors(head []byte) bool {
	return binary.LittleEndian.Uint16(head[ext4State:])&(ext4Valid|ext4Errors) != ext4Valid
}

// Ext4HasInternalJournal reports whether the ext4 filesystem that is mounted from a device, such as "sda1", keeps a
// journal there. The kernel names such a journal after the device and the journal's inode.
func Ext4HasInternalJournal(device string) bool {
	_, err := os.Stat("/proc/fs/jbd2/" + device + "-8")
	return err == nil
}

// keepLostAndFoundAway is an e2fsck.conf. An e2fsck that is killed while it makes
// that folder leaves damage that only a person may repair, and -p never puts anything in it.
const keepLostAndFoundAway = "[problems]\n0x030004 = {\nforce_no = true\nno_ok = true\npreen_nomessage = true\n}\n"

// repairExt4 makes only the repairs that e2fsck considers safe without a person.
//
// e2fsck can overlook a write that has failed, and take the result for damage. So it must find damage twice.
func repairExt4(ctx context.Context, device string) error {
	err := preenExt4(ctx, device)
	if _, blamesDisk := errors.AsType[diskError](err); blamesDisk || !errors.Is(err, volume.ErrDamaged) {
		return err
	}
	return preenExt4(ctx, device)
}

func preenExt4(ctx context.Context, device string) error {
	const corrected = 3 // the exit codes up to this one leave a sound filesystem
	fd, err := unix.MemfdCreate("e2fsck.conf", unix.MFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	config := os.NewFile(uintptr(fd), "e2fsck.conf")
	defer config.Close()
	if _, err := config.WriteString(keepLostAndFoundAway); err != nil {
		return err
	}
	_, err = run(ctx, config, "e2fsck", "-f", "-p", device)
	exit, ran := errors.AsType[*exec.ExitError](err)
	switch {
	case !ran || !exit.Exited():
		return err
	case exit.ExitCode() <= corrected:
		return nil
	}
	return volume.ErrDamaged.Errorf(
		"its filesystem needs a repair by hand: copy the image, then run e2fsck on it: %w", err)
}
