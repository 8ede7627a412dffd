package pool

import (
	"crypto/rand"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// spareFile holds space in reserve. A volume can leave a full disk only if
	// its record can still be changed there.
	spareFile  = "spare"
	spareBlock = 4096
	// btrfs needs a new block even to overwrite, so its spare has to be freed, and any writer may take from it: a save
	// of marks, say, or another program's log. This many blocks leave one for the record.
	btrfsSpareBlocks = 64
)

// keepSpare fills the spare up. It is best effort: a pool opens on a disk that is full or read-only too.
func (d *folder) keepSpare(root *os.Root) {
	var size, want int64 = 0, 1
	if d.filesystemType() == unix.BTRFS_SUPER_MAGIC {
		want = btrfsSpareBlocks * spareBlock
	}
	if info, err := root.Stat(spareFile); err == nil {
		size = info.Size()
	}
	if size >= want {
		return
	}
	spare, err := root.OpenFile(spareFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return
	}
	defer spare.Close()
	// Block by block, to get as many as are left. Random bytes take their space under compression too.
	for block := make([]byte, spareBlock); size < want && err == nil; size += spareBlock {
		_, _ = rand.Read(block) // never fails
		_, err = spare.Write(block)
	}
}

// writeWithSpare is writeFile for an existing record on a full disk.
func (r *Records) writeWithSpare(name string, data []byte) error {
	r.spareMu.Lock()
	defer r.spareMu.Unlock()
	if _, err := r.images.Stat(name); err != nil {
		return err
	}
	if r.filesystemType() != unix.BTRFS_SUPER_MAGIC {
		if err := r.swapRecord(name, data); !errors.Is(err, unix.ENOSPC) {
			return err
		}
	}
	return r.writeInFreedSpace(name, data)
}

// writeInFreedSpace empties the spare, writes the record, and gives the spare what is left.
func (r *Records) writeInFreedSpace(name string, data []byte) error {
	// If the last trade is not durable, a crash could make the spare a record again.
	if err := r.lock.Sync(); err != nil {
		return err
	}
	root, err := os.OpenRoot(r.config.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	defer r.keepSpare(root)
	// A removed file would keep its blocks for as long as anything has it open.
	if err := errors.Join(root.WriteFile(spareFile, nil, 0o600), unix.Syncfs(int(r.lock.Fd()))); err != nil {
		return err
	}
	return writeFile(r.images, name, data)
}

// swapRecord needs no new block, which a workload could take first: it
// overwrites the spare, and then the two files trade places.
func (r *Records) swapRecord(name string, data []byte) error {
	dir := int(r.lock.Fd())
	// If the last trade is not durable, a crash could make this file a record again.
	if err := r.lock.Sync(); err != nil {
		return err
	}
	fd, err := unix.Openat(dir, spareFile, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: spareFile, Err: err}
	}
	spare := os.NewFile(uintptr(fd), spareFile)
	n, err := spare.Write(append(data, '\n'))
	if err == nil {
		err = errors.Join(spare.Truncate(int64(n)), spare.Sync())
	}
	if err := errors.Join(err, spare.Close()); err != nil {
		return err
	}
	if err := unix.Renameat2(dir, spareFile, dir, imagesDir+"/"+name, unix.RENAME_EXCHANGE); err != nil {
		return &os.PathError{Op: "exchange", Path: name, Err: err}
	}
	return syncDir(r.images)
}
