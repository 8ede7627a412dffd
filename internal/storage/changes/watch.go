package changes

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/satchel-csi/satchel/internal/linux/extent"
	"github.com/satchel-csi/satchel/internal/linux/loop"
	"github.com/satchel-csi/satchel/internal/linux/tracker"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/storage/device"
	"github.com/satchel-csi/satchel/internal/volume"
)

// watch is the tracking of one image: its tap, and a cursor for each copy. It ends with its last cursor.
type watch struct {
	t     *Tracker
	image storage.Image
	log   *zap.Logger

	// savingAgain keeps saves from piling up behind a disk that hangs.
	savingAgain atomic.Bool
	// io orders the changes of tap and stamp, and the saves. It is taken before Tracker.mu.
	io sync.Mutex
	// saved is set while the image may have a file of marks.
	saved bool
	// abridged is set if that file lacks the marks of a bookmark.
	abridged bool
	// flushed is set if the image has been synced since it was last written.
	flushed bool
	// stamp is the file as it was when the marks last accounted for all of it without a device.
	stamp stamp

	// Tracker.mu guards these. tap is nil while the image is detached.
	tap     *tap
	cursors map[Consumer]*Cursor
	// retired is set once the image will never be live again. A change also takes io, so either lock allows a read.
	retired bool
}

// stamp changes when a file is written or replaced.
type stamp struct {
	Inode    uint64 `json:"inode"`
	Size     int64  `json:"size"`
	Modified int64  `json:"modified"`
}

func stampOf(img storage.Image) (stamp, error) {
	info, err := img.Pool.Files.Stat(img.ID)
	if err != nil {
		return stamp{}, errors.Join(img.CheckPresent(), img.Pool.Explain(err))
	}
	return stamp{info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime().UnixNano()}, nil
}

func (t *Tracker) newWatch(img storage.Image) *watch {
	log := t.log.With(zap.String("source", string(img.ID)))
	return &watch{t: t, image: img, log: log, cursors: map[Consumer]*Cursor{}}
}

// lockWatch returns an image's watch with its io held, or nil if it has none and create is unset.
func (t *Tracker) lockWatch(img storage.Image, create bool) *watch {
	key := imageKey{img.Pool, img.ID}
	for {
		t.mu.Lock()
		w := t.watches[key]
		if w == nil && create {
			w = t.newWatch(img)
			t.watches[key] = w
		}
		t.mu.Unlock()
		if w == nil || w.lock() {
			return w
		}
	}
}

// lock takes io, unless the watch has ended.
func (w *watch) lock() bool {
	w.io.Lock()
	w.t.mu.Lock()
	defer w.t.mu.Unlock()
	current := w.t.watches[imageKey{w.image.Pool, w.image.ID}] == w
	if !current {
		w.io.Unlock()
	}
	return current
}

// doubt makes every cursor compare hashes. It needs Tracker.mu.
func (w *watch) doubt(cause Doubt) {
	if len(w.cursors) > 0 && cause != expected {
		w.t.fallbacks[cause]++
		w.log.Warn("an image's marks cannot be trusted, so its copies compare hashes", zap.String("cause", string(cause)))
	}
	for _, c := range w.cursors {
		c.doubted = true
	}
}

// refresh notices what has happened to the file or the device without Satchel. It needs io, as do the methods below.
func (w *watch) refresh() error {
	now, err := stampOf(w.image)
	if err != nil {
		return err
	}
	sameDevice := w.tap != nil && now.Inode == w.stamp.Inode && w.tap.meter.Valid()
	if sameDevice || (w.tap == nil && now == w.stamp) {
		return nil
	}
	found, err := device.Find(w.image, device.Query{})
	if err != nil {
		return err
	}
	w.t.mu.Lock()
	w.doubt(Bypassed)
	w.untap()
	w.t.mu.Unlock()
	w.flushed = false
	if dev, attached := found.Writable(); attached {
		if err := w.tapDevice(dev); err != nil {
			return err
		}
	}
	w.stamp = now
	return nil
}

func (w *watch) tapDevice(dev loop.Device) error {
	meter, err := dev.OpenMeter()
	if err != nil {
		return err
	}
	w.t.mu.Lock()
	defer w.t.mu.Unlock()
	w.tapMeter(meter)
	reading, err := meter.Read()
	switch {
	case err == nil && w.tap.trust == blind:
		w.tap.seen = reading.Completed
	case err == nil && reading == loop.Reading{}:
		w.tap.trust = aligned // nothing was written before the log began
	}
	return nil
}

// tapMeter needs Tracker.mu, as does untap.
func (w *watch) tapMeter(meter *loop.Meter) {
	w.tap = &tap{meter: meter, count: count{trust: blind}, latest: map[tracker.Tag]extent.Range{}}
	if meter.OneQueue && w.t.startLogging(w.tap.disk(), w) {
		w.tap.trust = unaligned
	}
}

func (w *watch) untap() {
	if w.tap == nil {
		return
	}
	if w.tap.trust != blind {
		w.t.stopLogging(w.tap.disk())
		w.t.stopKernelIfUnused()
	}
	w.tap.meter.Close()
	w.tap = nil
}

// Attached must be called with each writable device of an image, before anything writes to it.
// If it fails, nothing may.
func (t *Tracker) Attached(img storage.Image, dev loop.Device) error {
	w := t.lockWatch(img, false)
	if w == nil {
		return nil
	}
	defer w.io.Unlock()
	// Marks that were saved for a detached image would still pass for whole after a power cut.
	if w.saved && w.tap == nil {
		if err := img.Pool.Files.VoidMarks(img.ID); err != nil {
			return err
		}
	}
	w.flushed = false
	err := w.refresh()
	if err == nil && w.tap == nil {
		err = w.tapDevice(dev)
	}
	if err != nil {
		return err
	}
	if w.saved {
		w.save()
	}
	return nil
}

// Rewritten must be called after Satchel has written to a detached image's file, as it does to format it.
func (t *Tracker) Rewritten(img storage.Image) {
	if w := t.lockWatch(img, false); w != nil {
		defer w.io.Unlock()
		w.stamp, _ = stampOf(img)
		w.flushed = false
		t.mu.Lock()
		defer t.mu.Unlock()
		w.doubt(expected)
	}
}

// Detach is Attachment.Detach. It checks the marks against the device's counters before those are gone.
func (t *Tracker) Detach(img storage.Image, found device.Attachment) error {
	w := t.lockWatch(img, false)
	if w == nil {
		return found.Detach()
	}
	defer w.io.Unlock()
	_ = w.refresh() // a volume whose disk has failed must still be released
	tapped := w.tap != nil
	err := found.DetachAnd(func(dev loop.Device) {
		if w.tap != nil && !dev.ReadOnly && dev.Number == w.tap.meter.Number {
			w.lastLook()
		}
	})
	if tapped && w.tap == nil && w.saved {
		// A leaving volume's pod is waiting, and its marks are about to be used up.
		w.flushed = img.State != volume.Leaving && flush(img) == nil
		w.save()
	}
	return err
}

// lastLook follows the last write that a device will ever have.
func (w *watch) lastLook() {
	w.stamp, _ = stampOf(w.image)
	w.t.mu.Lock()
	defer w.t.mu.Unlock()
	if quiet := w.t.look(time.Now(), w); !quiet && w.tap.trust == aligned {
		w.doubt(Miscounted)
	} else if !quiet {
		w.doubt(expected)
	}
	w.untap()
}

func flush(img storage.Image) error {
	file, err := img.Open(os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

// look reports whether the devices of all the watches are quiet, at one position of the log. It needs Tracker.mu.
func (t *Tracker) look(now time.Time, watches ...*watch) bool {
	type sample struct {
		before  uint64
		reading loop.Reading
		err     error
	}
	samples := make([]sample, len(watches))
	t.read()
	for i, w := range watches {
		if w.tap != nil {
			samples[i].before = w.tap.seen
			samples[i].reading, samples[i].err = w.tap.meter.Read()
		}
	}
	t.read()
	quiet := true
	for i, w := range watches {
		if w.tap == nil {
			continue
		}
		result := verdict{doubted: true}
		if samples[i].err == nil {
			result = w.tap.judge(samples[i].reading, samples[i].before, now)
		}
		if result.miscounted {
			w.doubt(Miscounted)
		} else if result.doubted {
			w.doubt(expected)
		}
		if result.quiet {
			clear(w.tap.latest)
		}
		quiet = quiet && result.quiet
	}
	return quiet
}
