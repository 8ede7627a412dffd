package class

import (
	"slices"
	"strings"

	"github.com/satchel-csi/satchel/internal/volume"
)

// idleSwitches are the flags without a value that change nothing in the filesystem that Satchel makes.
func idleSwitches(format volume.Format) string {
	if format == volume.XFS {
		return "fqK"
	}
	return "DFKjqv"
}

// alreadySo reports whether a flag and one item of its value ask for what Satchel does anyway.
func alreadySo(format volume.Format, flag, item string) bool {
	items := map[string]string{
		"-b": "4096 4k 4K",
		"-e": "remount-ro",
		"-o": "linux Linux",
		"-r": "1",
		"-t": "ext4",
		// The image is known to be zeros, so there is nothing to initialise, now or later.
		"-E": "nodiscard assume_storage_prezeroed assume_storage_prezeroed=1 " +
			"lazy_itable_init lazy_itable_init=0 lazy_itable_init=1 " +
			"lazy_journal_init lazy_journal_init=0 lazy_journal_init=1",
		"-O": "has_journal ext_attr dir_index filetype extent extents 64bit flex_bg meta_bg sparse_super large_file " +
			"huge_file dir_nlink extra_isize metadata_csum " +
			"^bigalloc ^casefold ^fast_commit ^metadata_csum_seed ^mmp ^orphan_file ^project ^quota ^resize_inode",
	}
	if format == volume.XFS {
		items = map[string]string{
			"-b": "size=4096 size=4k size=4K",
			"-s": "size=4096 size=4k size=4K",
			"-i": "align=1 attr=2 projid32bit=1 sparse=1 nrext64=0 exchange=0",
			"-l": "internal internal=1 lazy-count=1 version=2",
			"-m": "crc=1 finobt=1 bigtime=1 inobtcount=1 rmapbt=0 metadir=0",
			"-n": "ftype=1 version=2 parent=0",
		}
	}
	return slices.Contains(strings.Fields(items[flag]), item)
}

// ext4UsageTypes gives the bytes per inode of each value of -T, as in the mke2fs.conf that e2fsprogs ships.
// The types set nothing else but a block size, and a volume's is fixed.
func ext4UsageTypes() map[string]string {
	return map[string]string{
		"floppy": "8192", "small": "4096", "news": "4096", "default": "16384", "big": "32768", "huge": "65536",
		"largefile": "1048576", "largefile4": "4194304",
	}
}
