package pool

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/satchel-csi/satchel/internal/volume"
)

// Writer is a pool together with the right to change its records. Package storage keeps each Writer to itself, and
// uses it only for the holder of an image's lock.
type Writer struct{ *Pool }

// Add reserves room for a new image and records it as incoming. The record comes
// before the file, so a crash never leaves a file that nothing explains.
func (w *Writer) Add(img volume.Image, promise volume.Bytes) (volume.Image, error) {
	img.Spec.Pool = w.Name()
	switch {
	case img.State == volume.Standby:
	case img.Sender.Node != "":
		img.State, img.Pairing = volume.Receiving, nil
	default:
		img.State, img.Pairing = volume.Creating, nil
	}
	if err := checkImage(img); err != nil {
		return img, volume.ErrInvalid.Errorf("cannot add the image: %w", err)
	}
	if w.Records.Has(img.ID) {
		return img, volume.ErrConflict.Errorf("pool %q already holds %s", w.Name(), img.ID)
	}
	if err := w.Ledger.reserve(img, promise); err != nil {
		return img, err
	}
	if err := w.Update(img); err != nil {
		// Even if the disk refuses this too, at most an incoming record is left.
		_ = removeFile(w.images, recordName(img.ID))
		w.Records.forget(img.ID)
		return img, err
	}
	return img, nil
}

// Update replaces the record of an image, durably. If it returns an error the
// disk may hold either record, and calling it again is safe.
func (w *Writer) Update(img volume.Image) error {
	if !w.Records.Has(img.ID) {
		return img.ID.NotFound()
	}
	img.Spec.Pool = w.Name()
	data, err := encodeRecord(img)
	if err != nil {
		return err
	}
	err = writeFile(w.images, recordName(img.ID), data)
	if err == nil {
		w.Records.regainSpare()
	} else if errors.Is(err, syscall.ENOSPC) && w.Records.writeWithSpare(recordName(img.ID), data) == nil {
		err = nil
	}
	if err != nil {
		return w.Explain(fmt.Errorf("write the record of %s: %w", img.ID, err))
	}
	w.Records.disk.mu.Lock()
	defer w.Records.disk.mu.Unlock()
	w.Records.setImage(w.Records.entries[img.ID], img)
	return nil
}

// Grow makes an image at least size, in whole sectors, with the same check for room as Add.
func (w *Writer) Grow(img volume.Image, size volume.Bytes) (volume.Image, error) {
	file, err := w.Files.Open(img, os.O_RDWR)
	if err != nil {
		return img, err
	}
	defer file.Close()
	grown := img
	grown.Spec = img.Spec.GrownTo(size)
	if err := w.Ledger.reserve(grown, grown.Spec.Size); err != nil {
		return img, err
	}
	if err = w.Explain(extend(file, grown.Spec)); err == nil {
		err = w.Update(grown)
	}
	if err != nil {
		w.Records.reread(img.ID)
		return img, err
	}
	return grown, nil
}

// Rename gives an image that nothing uses another id. The file has both names
// until the new record is durable, and calling it again is safe.
func (w *Writer) Rename(img volume.Image, id volume.ID) error {
	old := img.ID
	if err := w.Files.link(old, id); err != nil {
		return w.Explain(err)
	}
	// An earlier call got this far, and the record may have changed since.
	if _, err := w.Records.Get(id); err == nil {
		return w.Remove(old)
	}
	img.ID, img.Family = id, img.FamilyID()
	img.Group = volume.Membership{} // the member is the image that has the old id
	data, err := encodeRecord(img)
	if err == nil {
		err = writeFile(w.images, recordName(id), data)
	}
	if err != nil {
		return w.Explain(err)
	}
	w.Records.reread(id)
	return w.Remove(old)
}

// Remove deletes an image that nothing uses, then its record. If it returns an
// error either may be left, and calling it again is safe.
func (w *Writer) Remove(id volume.ID) error {
	if _, err := w.Records.Get(id); errors.Is(err, errNewer) {
		return err
	}
	// Freeing a large file takes time. If the promise stood meanwhile, the blocks would count twice:
	// as not free yet, and as owed to an image that has no file.
	promised := w.Ledger.setPromise(id, 0)
	if err := w.Files.removeFiles(id); err != nil {
		w.Ledger.setPromise(id, promised)
		return w.Explain(err)
	}
	w.Records.forget(id)
	// The freed blocks show in the very next status. If the disk cannot be measured, that status says so.
	_ = w.Ledger.survey()
	return nil
}
