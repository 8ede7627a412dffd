package pool

import (
	"errors"
	"io/fs"
	"path"
	"strings"
	"sync"

	"github.com/satchel-csi/satchel/internal/volume"
)

const (
	imageSuffix  = ".img"
	recordSuffix = ".json"
)

func imageName(id volume.ID) string  { return string(id) + imageSuffix }
func recordName(id volume.ID) string { return string(id) + recordSuffix }

// Records is what the records of a pool say, kept in memory.
type Records struct {
	*folder

	files *Files
	disk  *disk
	// disk.mu guards these, since the ledger reserves room in them.
	entries  map[volume.ID]*entry
	families map[volume.ID]*family
	promised promises
	// journals has the overlays that take room, and allJournals their sum.
	journals    map[volume.ID]journalRoom
	allJournals journalRoom

	spareMu sync.Mutex
}

// load reads every record. One that is unreadable spoils only its own image.
func (r *Records) load() error {
	files, err := fs.ReadDir(r.images.FS(), ".")
	if err != nil {
		return err
	}
	for _, file := range files {
		stem, _, _ := strings.Cut(file.Name(), ".")
		id := volume.ID(stem)
		switch name := file.Name(); {
		case !id.Valid():
		case path.Ext(name) == tempSuffix:
			// On a read-only disk it stays, and does no harm.
			_ = removeFile(r.images, name)
		case name == journalName(id, JournalOverlay):
			r.setJournal(id, journalRoom{held: r.files.JournalAllocated(id)})
		case r.entries[id] == nil && (name == imageName(id) || name == recordName(id)):
			r.reread(id)
		}
	}
	// The last process may have died between a rename and its sync, and answers
	// will now rest on that record. A disk that refuses this takes no write either.
	_ = syncDir(r.images)
	return nil
}

func (r *Records) read(id volume.ID) *entry {
	var e entry
	data, err := readFile(r.images, recordName(id))
	if err == nil {
		e.image, err = decodeRecord(id, data)
	}
	if err != nil {
		fault := volume.ErrDamaged
		if errors.Is(err, errNewer) {
			fault = volume.ErrPrecondition
		}
		e.damage = fault.Errorf("the record of %s in pool %q is unusable, and its image is kept as it is: %w",
			id, r.Name(), err)
		e.image = volume.Image{ID: id}
	}
	// A growth takes effect when the file grows, and the record follows.
	if info, err := r.images.Stat(imageName(id)); err == nil {
		fileSize := min(volume.Bytes(info.Size()), volume.MaxSize) / volume.SectorSize * volume.SectorSize
		if fileSize > e.image.Spec.Size && e.damage == nil {
			// The growth was cut short, perhaps before its sync, and the next record will have this size. A power cut
			// must not leave the file shorter than that. If the sync fails, the size counts all the same: a loop device
			// shows the whole file, and a copy of less would silently lack its end.
			_ = syncFile(r.images, imageName(id))
		}
		e.image.Spec.Size = max(e.image.Spec.Size, fileSize)
	}
	e.image.Spec.Pool = r.Name()
	fresh := newEntry(e.image)
	fresh.damage, fresh.promised = e.damage, r.files.due(e.image)
	return fresh
}

// reread replaces what the pool knows of an image with what the disk says.
func (r *Records) reread(id volume.ID) {
	fresh := r.read(id)
	r.disk.mu.Lock()
	defer r.disk.mu.Unlock()
	r.replace(fresh)
}

// Has reports whether the pool holds the image, even a damaged one.
func (r *Records) Has(id volume.ID) bool {
	_, found := r.entry(id)
	return found
}

func (r *Records) entry(id volume.ID) (entry, bool) {
	r.disk.mu.Lock()
	defer r.disk.mu.Unlock()
	if e := r.entries[id]; e != nil {
		return *e, true
	}
	return entry{}, false
}

// Get returns an image's record. It reads a damaged one again, so that a
// repair needs no restart.
func (r *Records) Get(id volume.ID) (volume.Image, error) {
	e, found := r.entry(id)
	if !found {
		return volume.Image{}, id.NotFound()
	}
	if e.damage == nil {
		return e.image, nil
	}
	fresh := r.read(id)
	r.disk.mu.Lock()
	defer r.disk.mu.Unlock()
	if stale := r.entries[id]; stale != nil && stale.damage != nil {
		if fresh.damage != nil && fresh.promised == stale.promised {
			// Every health check reads a damaged record again, which must not undo what was measured.
			r.setImage(stale, fresh.image)
			stale.damage = fresh.damage
		} else {
			r.replace(fresh)
		}
	}
	return fresh.image, fresh.damage
}

// List returns every image, in no order. One whose record is damaged has no state.
func (r *Records) List() []volume.Image {
	r.disk.mu.Lock()
	defer r.disk.mu.Unlock()
	images := make([]volume.Image, 0, len(r.entries))
	for _, e := range r.entries {
		images = append(images, e.image)
	}
	return images
}

func (r *Records) forget(id volume.ID) {
	r.disk.mu.Lock()
	defer r.disk.mu.Unlock()
	r.drop(id)
	r.setJournal(id, journalRoom{})
}

// Visit is List without the copy, for a caller that wants little of each image. visit must be quick, and must not
// call the pool.
func (r *Records) Visit(visit func(volume.Image)) {
	r.disk.mu.Lock()
	defer r.disk.mu.Unlock()
	for _, e := range r.entries {
		visit(e.image)
	}
}
