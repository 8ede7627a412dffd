package changes

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"sync"

	"go.uber.org/zap"

	"github.com/satchel-csi/satchel/internal/linux/extent"
	"github.com/satchel-csi/satchel/internal/linux/loop"
	"github.com/satchel-csi/satchel/internal/linux/tracker"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/storage/device"
	"github.com/satchel-csi/satchel/internal/volume"
)

// bootID is empty if it cannot be read, and then matches no saved one.
var bootID = sync.OnceValue(func() string {
	text, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(text))
})

// saveAgain brings the saved marks up to date, if there are any.
func (w *watch) saveAgain() {
	if !w.savingAgain.CompareAndSwap(false, true) {
		return
	}
	defer w.savingAgain.Store(false)
	if w.lock() {
		defer w.io.Unlock()
		if w.saved {
			w.save()
		}
	}
}

// save needs io. A failure stops nothing: older marks are still right, or else fail the checks of load.
func (w *watch) save() {
	if w.flushed {
		w.saveUpTo(lastingRanges)
	} else {
		w.saveUpTo(routineRanges)
	}
}

// saveUpTo saves a bookmark with more ranges than that as one that needs a sweep.
func (w *watch) saveUpTo(ranges int) {
	if w.retired {
		return
	}
	w.saved = true
	data, err := encode(w.describe(ranges))
	if err == nil {
		err = w.image.Pool.Files.SaveMarks(w.image.ID, data, w.flushed)
	}
	if err != nil {
		w.log.Debug("cannot save an image's marks", zap.Error(err))
	}
}

// removeSaved tries twice, since the next start would track the image for a while if the file stayed.
func (w *watch) removeSaved() {
	if w.image.Pool.Files.RemoveMarks(w.image.ID) == nil {
		return
	}
	if err := w.image.Pool.Files.RemoveMarks(w.image.ID); err != nil {
		w.log.Warn("cannot remove an image's marks", zap.Error(err))
	}
}

func (w *watch) describe(mostRanges int) savedMarks {
	t, marks := w.t, savedMarks{Boot: bootID(), Flushed: w.flushed, Stamp: w.stamp}
	t.mu.Lock()
	t.read()
	if w.tap != nil {
		marks.Device = &savedDevice{Folder: w.tap.meter.Identity.Folder, Sequence: w.tap.meter.Identity.Sequence}
		if w.tap.trust == aligned || w.tap.trust == blind {
			marks.Device.Seen = new(w.tap.seen)
		}
		if w.tap.trust != blind {
			t.pin()
			marks.Device.Log, marks.Device.Position = t.kernel.ID(), t.kernel.Position()
		}
		for tag, r := range w.tap.latest {
			marks.Device.Latest = append(marks.Device.Latest, savedWrite{tag, r.Offset, r.Length})
		}
	}
	var changed []extent.Set
	w.abridged = false
	for consumer, c := range w.cursors {
		b := Backlog{Sweep: Fill}
		if c.isBookmark() && c.hasMoreRanges(mostRanges) {
			w.abridged = true
		} else {
			b = c.kept.clone()
			b.add(c.fresh, c.doubted)
		}
		changed = append(changed, b.Changed)
		marks.Cursors = append(marks.Cursors, savedCursor{
			Place: consumer.Place, ID: consumer.ID, Lineage: c.base.Lineage, Round: c.base.Round,
			Sweep: b.Sweep, Swept: b.Swept, Doubted: b.Doubted, Bookmarked: c.bookmarked,
		})
	}
	t.mu.Unlock()
	for i, set := range changed {
		marks.Cursors[i].Changed = extent.EncodeRanges(set.Ranges())
	}
	return marks
}

// resume runs before anything else uses the Tracker.
func (t *Tracker) resume(pools *storage.Pools) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.pinned = t.config.PinDir != ""; t.pinned && !t.config.HashesOnly {
		var err error
		if t.kernel, err = tracker.Resume(t.config.PinDir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			t.log.Warn("the writes during the restart were not tracked", zap.Error(err))
		}
	}
	if t.kernel == nil {
		t.unpin()
	}
	for img := range pools.Images() {
		data, err := img.Pool.Files.ReadMarks(img.ID)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		w := t.newWatch(img)
		if err == nil {
			err = w.load(data)
		}
		if err != nil {
			w.log.Warn("an image's saved marks are unusable, so its copies compare hashes", zap.Error(err))
			w.removeSaved()
			continue
		}
		t.watches[imageKey{img.Pool, img.ID}] = w
		for _, c := range w.cursors {
			c.park()
		}
	}
	if t.kernel != nil {
		disks, _ := t.kernel.Disks()
		for _, disk := range disks {
			if t.logged[disk] == nil {
				t.stopLogging(disk)
			}
		}
	}
	t.stopKernelIfUnused()
}

// load leaves the watch as the marks describe it. The next refresh or look finds what has happened since.
func (w *watch) load(data []byte) error {
	marks, err := decode(data)
	if err != nil {
		return err
	}
	for _, saved := range marks.Cursors {
		c := &Cursor{w: w, consumer: Consumer{Place: saved.Place, ID: saved.ID}, bookmarked: saved.Bookmarked}
		if c.base = (volume.Base{Lineage: saved.Lineage, Round: saved.Round}); !c.bookmarked.IsZero() {
			c.consumer.bookmark = c.base
		}
		if c.kept, err = saved.backlog(); err != nil {
			return err
		}
		w.cursors[c.consumer] = c
	}
	if len(w.cursors) == 0 {
		return errors.New("they name no copy")
	}
	found, err := device.Find(w.image, device.Query{})
	if err != nil {
		return err
	}
	w.saved, w.flushed, w.stamp = true, marks.Flushed, marks.Stamp
	dev, attached := found.Writable()
	if attached {
		meter, err := dev.OpenMeter()
		if err != nil {
			return err
		}
		w.tapMeter(meter)
	}
	switch rebooted := bootID() == "" || marks.Boot != bootID(); {
	case rebooted && !marks.Flushed:
		w.reset(Restarted)
	case attached != (marks.Device != nil), attached && !w.resumeTap(*marks.Device):
		w.reset(Bypassed)
	}
	return nil
}

func (w *watch) reset(cause Doubt) {
	w.doubt(cause)
	w.flushed = false
	w.stamp, _ = stampOf(w.image)
}

// resumeTap reports whether the device is the one that was saved.
func (w *watch) resumeTap(saved savedDevice) bool {
	if w.tap.meter.Identity != (loop.Identity{Folder: saved.Folder, Sequence: saved.Sequence}) {
		return false
	}
	if saved.Seen == nil {
		w.doubt(expected)
		return true
	}
	w.tap.seen = *saved.Seen
	if w.tap.trust != blind {
		w.tap.trust = aligned
		if w.t.kernel.ID() == saved.Log {
			w.tap.resumeAt = saved.Position
		}
	}
	for _, write := range saved.Latest {
		w.tap.latest[write.Tag] = extent.Range{Offset: write.Offset, Length: write.Length}
	}
	return true
}
