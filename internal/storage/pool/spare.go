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
	// btrfs needs a new block even to overwrite the spare, so it has to be freed, and any writer may take from it: a
	// save of marks, say, or another program's log. Small writers leave one of this many for the record.
	btrfsSpareBlocks = 64
)

// openSpare follows no link, which could lead to a record or an image.
func (d *folder) openSpare(flags int) (*os.File, error) {
	fd, err := unix.Openat(int(d.lock.Fd()), spareFile, flags|unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: spareFile, Err: err}
	}
	return os.NewFile(uintptr(fd), spareFile), nil
}

// keepSpare is best effort: a pool opens on a disk that is full or read-only too.
func (d *folder) keepSpare() { d.spareShort.Store(d.fillSpare() != nil) }

func (d *folder) fillSpare() error {
	spare, err := d.openSpare(unix.O_CREAT | unix.O_APPEND)
	if err != nil {
		return err
	}
	defer spare.Close()
	info, err := spare.Stat()
	if err != nil {
		return err
	}
	// Any file that is not empty has a block, an old record too.
	want := int64(1)
	if d.filesystemType() == unix.BTRFS_SUPER_MAGIC {
		want = btrfsSpareBlocks * spareBlock
	}
	// Block by block, to get as many as are left. Random bytes take their space under compression too.
	block := make([]byte, spareBlock)
	for size := info.Size(); size < want && err == nil; size += spareBlock {
		_, _ = rand.Read(block) // never fails
		_, err = spare.Write(block)
	}
	return err
}

// regainSpare tries again to fill a spare that was left short.
func (r *Records) regainSpare() {
	if r.spareShort.Load() {
		r.spareMu.Lock()
		defer r.spareMu.Unlock()
		r.keepSpare()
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
	// A removed file would keep its blocks for as long as anything has it open.
	spare, err := r.openSpare(unix.O_CREAT | unix.O_TRUNC)
	if err != nil {
		return err
	}
	defer r.keepSpare()
	if err := errors.Join(spare.Close(), unix.Syncfs(int(r.lock.Fd()))); err != nil {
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
	spare, err := r.openSpare(0)
	if err != nil {
		return err
	}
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
