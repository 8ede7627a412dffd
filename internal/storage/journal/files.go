package journal

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/satchel-csi/satchel/internal/linux/extent"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/storage/pool"
	"github.com/satchel-csi/satchel/internal/volume"
)

// file is the way to change one of a journal's files. Tests put one in that fails, and forgets what was not synced.
type file interface {
	io.WriterAt
	Truncate(size int64) error
	Sync() error
}

// imageFile is the same for the image.
type imageFile interface {
	extent.Sink
	Sync() error
}

// files are the open files of a standby.
type files struct {
	record, index, overlay, image *os.File

	toRecord, toIndex, toOverlay file
	toImage                      imageFile
}

// dataFile leaves a file's times out of its syncs, which spares the filesystem a commit of its own journal.
type dataFile struct{ *os.File }

func (f dataFile) Sync() error {
	for {
		switch err := unix.Fdatasync(int(f.Fd())); {
		case err == nil:
			return nil
		case !errors.Is(err, unix.EINTR):
			return &os.PathError{Op: "sync", Path: f.Name(), Err: err}
		}
	}
}

type sinkFile struct {
	extent.Sink
	file *os.File
}

func (s sinkFile) WriteBatch(pieces []extent.Piece) error { return extent.WriteBatch(s.Sink, pieces) }

func (s sinkFile) Sync() error { return s.file.Sync() }

func openFiles(img storage.Image) (f files, err error) {
	if f.image, err = img.Open(os.O_RDWR); err != nil {
		return f, err
	}
	parts, err := img.Pool.Files.OpenJournal(img.ID)
	if err != nil {
		return f, errors.Join(err, f.image.Close())
	}
	f.record, f.index, f.overlay = parts[pool.CommitRecord], parts[pool.JournalIndex], parts[pool.JournalOverlay]
	f.toRecord, f.toIndex, f.toOverlay = dataFile{f.record}, dataFile{f.index}, dataFile{f.overlay}
	f.toImage = sinkFile{img.Pool.Ledger.Sink(img.Image, f.image), f.image}
	// The overlay goes through the page cache, from which a commit reads it back. Reading ahead would find only holes.
	_ = unix.Fadvise(int(f.overlay.Fd()), 0, 0, unix.FADV_RANDOM)
	return f, nil
}

func (f files) close() {
	for _, open := range []*os.File{f.record, f.index, f.overlay, f.image} {
		open.Close()
	}
}

func sizeOf(f *os.File) (int64, error) { return f.Seek(0, io.SeekEnd) }

// explain names the standby in an error.
func explain(img storage.Image, err error) error {
	if err == nil {
		return nil
	}
	return img.Pool.Explain(fmt.Errorf("the standby of %s in pool %q: %w", img.ID, img.Pool.Name(), err))
}

// Inspect reads a standby's commit record. It needs no lock, and fails if a committed apply could not be finished.
func Inspect(img storage.Image) (record Record, err error) {
	// A read that meets a write can see half of each, or an index that has been emptied since.
	const tries = 3
	for range tries {
		if record, err = inspect(img); !errors.Is(err, volume.ErrDamaged) {
			break
		}
	}
	return record, explain(img, err)
}

func inspect(img storage.Image) (record Record, err error) {
	err = readPart(img, pool.CommitRecord, func(file io.ReaderAt) error {
		record, err = readRecord(file)
		return err
	})
	if err != nil || record.phase != committed {
		return record, err
	}
	overlaySize, err := sizeOfPart(img, pool.JournalOverlay)
	if err != nil {
		return record, err
	}
	return record, readPart(img, pool.JournalIndex, func(index io.ReaderAt) error {
		_, _, err := record.readSeal(index, overlaySize)
		return err
	})
}

// ShowsFinal reports whether a standby's last commit is final at its generation and applied, with no round after it.
func ShowsFinal(img storage.Image) (final bool, err error) {
	record, err := Inspect(img)
	if err != nil || !record.FinalAt(img.Generation) || record.phase == committed {
		return false, err
	}
	err = readPart(img, pool.JournalIndex, func(index io.ReaderAt) error {
		// A power cut can bring back entries from before the commit. The first after one is always short.
		const longestFirst = 4096
		first, _, err := readEntry(index, 0, longestFirst)
		if final = err != nil || first.Serial != record.serial; errors.Is(err, errBadEntry) {
			return nil
		}
		return err
	})
	return final && err == nil, explain(img, err)
}

// readPart takes a file that is missing for an empty one.
func readPart(img storage.Image, part pool.JournalPart, read func(io.ReaderAt) error) error {
	file, err := img.Pool.Files.ReadJournal(img.ID, part)
	if errors.Is(err, fs.ErrNotExist) {
		return read(emptyFile{})
	}
	if err != nil {
		return err
	}
	defer file.Close()
	return read(file)
}

// sizeOfPart returns 0 for a file that is missing.
func sizeOfPart(img storage.Image, part pool.JournalPart) (int64, error) {
	file, err := img.Pool.Files.ReadJournal(img.ID, part)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	defer file.Close()
	return sizeOf(file)
}

type emptyFile struct{}

func (emptyFile) ReadAt([]byte, int64) (int, error) { return 0, io.EOF }
