package pool

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/satchel-csi/satchel/internal/volume"
)

const (
	identityFile = "pool.json"
	imagesDir    = "images"
)

// ErrLocked reports a pool that another process has open.
var ErrLocked = errors.New("already in use by another Satchel process, or as another pool")

// folder is the open, locked folder of a pool.
type folder struct {
	config   Config
	node     volume.NodeName
	id       volume.PoolID
	location string
	reflinks bool

	// Files are reached through open folders. No name can lead out of the pool,
	// and nothing lands on the disk below if the pool's own is unmounted.
	lock   *os.File
	images *os.Root

	spareShort atomic.Bool

	// What measuring has cost so far: the images whose size was read, and the extents.
	imagesRead, extentsRead atomic.Int64
}

func (d *folder) open() error {
	if err := os.MkdirAll(d.config.Dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(d.config.Dir)
	if err != nil {
		return err
	}
	defer root.Close()

	if d.lock, err = root.Open("."); err != nil {
		return err
	}
	if err := unix.Flock(int(d.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return fmt.Errorf("%s is %w", d.config.Dir, ErrLocked)
	} else if err != nil {
		return fmt.Errorf("lock %s: %w", d.config.Dir, err)
	}

	d.id, err = readIdentity(root)
	if errors.Is(err, fs.ErrNotExist) {
		d.id, err = initialize(root)
	}
	if err != nil {
		return err
	}
	if d.images, err = root.OpenRoot(imagesDir); err != nil {
		return err
	}
	d.keepSpare()
	d.reflinks = d.probeReflinks()
	d.location, err = Location(d.config.Dir)
	return err
}

// initialize makes a new pool. The identity comes last, so a pool that has one is complete.
func initialize(root *os.Root) (volume.PoolID, error) {
	if err := root.Mkdir(imagesDir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	if files, err := fs.ReadDir(root.FS(), imagesDir); err != nil {
		return "", err
	} else if len(files) > 0 {
		return "", fmt.Errorf("%s holds images but no %s: restore that file, as docs/reference/disk-format.md describes",
			root.Name(), identityFile)
	}
	overwriteInPlace(root, imagesDir)
	id := volume.PoolID(randomHex(8))
	return id, writeIdentity(root, id)
}

func randomHex(bytes int) string {
	random := make([]byte, bytes)
	_, _ = rand.Read(random) // never fails
	return hex.EncodeToString(random)
}

// Name is what classes call the pool.
func (d *folder) Name() volume.PoolName { return d.config.Name }

// ID is the pool's identity.
func (d *folder) ID() volume.PoolID { return d.id }

// Probe reports why the pool cannot be used, or nil. It writes nothing.
func (d *folder) Probe() error {
	if err := d.probe(); err != nil {
		return volume.ErrUnavailable.Errorf("pool %q on %s is unusable: %w", d.Name(), d.node, err)
	}
	return nil
}

func (d *folder) probe() error {
	root, err := os.OpenRoot(d.config.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	id, err := readIdentity(root)
	if err != nil {
		return fmt.Errorf("%w: check that its disk is mounted at %s", err, d.config.Dir)
	}
	if id != d.id {
		return fmt.Errorf("%s now holds pool %s, not %s", d.config.Dir, id, d.id)
	}
	if err := unix.Faccessat(int(d.lock.Fd()), imagesDir, unix.W_OK, 0); err != nil {
		return fmt.Errorf("cannot write to %s: %w", d.images.Name(), err)
	}
	// An ext4 that has given up after an error can pass that check, and refuses only an open for writing.
	file, err := root.OpenFile(identityFile, os.O_WRONLY, 0)
	if errors.Is(err, unix.EROFS) || errors.Is(err, unix.EIO) {
		return fmt.Errorf("cannot write to %s: %w", d.config.Dir, err)
	}
	file.Close()
	return nil
}

// Explain gives the failures of a disk their kind and their remedy.
func (d *folder) Explain(err error) error {
	switch _, explained := errors.AsType[volume.Fault](err); {
	case explained:
	// A filesystem on a loop device reports its image's lack of space as an I/O error.
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT), errors.Is(err, syscall.EIO) && d.isFull():
		return volume.ErrNoRoom.Errorf("the disk of pool %q on %s is full: %w", d.Name(), d.node, err)
	case errors.Is(err, syscall.EFBIG):
		return volume.ErrOutOfRange.Errorf("the filesystem of pool %q on %s cannot hold a file this large: %w",
			d.Name(), d.node, err)
	case errors.Is(err, syscall.EROFS), errors.Is(err, syscall.EIO):
		return volume.ErrUnavailable.Errorf("pool %q on %s is unusable, check its disk: %w", d.Name(), d.node, err)
	}
	return err
}

func (d *folder) isFull() bool {
	var stat syscall.Statfs_t
	err := syscall.Fstatfs(int(d.lock.Fd()), &stat)
	return err == nil && volume.Bytes(stat.Bavail)*volume.Bytes(stat.Bsize) < volume.MiB
}

func (d *folder) space() (size, free volume.Bytes, err error) {
	var stat unix.Statfs_t
	if err := unix.Fstatfs(int(d.lock.Fd()), &stat); err != nil {
		return 0, 0, d.Explain(fmt.Errorf("measure %s: %w", d.config.Dir, err))
	}
	block := volume.Bytes(stat.Frsize)
	return volume.Bytes(stat.Blocks) * block, volume.Bytes(stat.Bavail) * block, nil
}
