package mount

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/satchel-csi/satchel/internal/linux/filesystem"
	"github.com/satchel-csi/satchel/internal/logs"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/storage/device"
	"github.com/satchel-csi/satchel/internal/storage/throttle"
	"github.com/satchel-csi/satchel/internal/volume"
)

// DefaultMaxFreeze is the longest that a copy stops a volume's writes.
const DefaultMaxFreeze = 30 * time.Second

// ErrFreezeLimit reports work that was not done when its volumes had to be thawed.
var ErrFreezeLimit = errors.New("the time for which a volume may be frozen ran out")

// Freezer stops the writes to volumes while they are copied, and for a moment after an XFS has grown.
type Freezer struct {
	// Limit is the longest freeze.
	Limit time.Duration
	// Throttle has the volumes' I/O limits, under which a flush or a freeze could take hours.
	Throttle *throttle.Throttle
}

// mounted is a volume's filesystem, kept open.
type mounted struct {
	rec *storage.Record
	top *os.File
}

// onMounted calls use with the volumes whose filesystems are mounted, and lifts their I/O limits meanwhile.
func (f Freezer) onMounted(records []*storage.Record, use func([]mounted) error) error {
	var all []mounted
	for _, rec := range records {
		if !rec.Spec.Format.IsFilesystem() || rec.ID.Kind() != volume.KindVolume {
			continue
		}
		found, err := device.Find(rec.Image, device.Query{})
		if err != nil {
			return err
		}
		if dev, attached := found.Writable(); attached && dev.Busy() {
			defer f.Throttle.Lift(rec.ID)()
			top, err := device.OpenFilesystem(dev, rec.Spec.Format)
			if err != nil {
				return err
			}
			defer top.Close()
			all = append(all, mounted{rec, top})
		}
	}
	return use(all)
}

// Flush puts all that was written to the volumes' filesystems into their images. It stops no writer.
func (f Freezer) Flush(records ...*storage.Record) error { return f.onMounted(records, flush) }

func flush(all []mounted) error {
	for _, m := range all {
		// The mark is left by a thaw that has failed.
		if m.rec.Pool.Files.MarkedFrozen(m.rec.ID) {
			if err := m.thaw(); err != nil {
				return err
			}
		}
		if err := filesystem.Flush(m.top); err != nil {
			return err
		}
	}
	return nil
}

// WhileFrozen runs work with the volumes' filesystems frozen. It thaws them on time even if work is stuck in a read,
// and then fails with ErrFreezeLimit. Work must check for itself that the images stay still: a block volume
// cannot be frozen, and a filesystem that something else has frozen is left to that.
func (f Freezer) WhileFrozen(ctx context.Context, records []*storage.Record, work func(context.Context) error) error {
	return f.onMounted(records, func(all []mounted) error { return f.hold(ctx, all, work) })
}

func (f Freezer) hold(ctx context.Context, all []mounted, work func(context.Context) error) error {
	if len(all) == 0 {
		return work(ctx)
	}
	if err := f.flushUntilQuick(all); err != nil {
		return err
	}
	frozen, thaw := context.WithTimeoutCause(ctx, f.Limit, ErrFreezeLimit)
	defer thaw()
	var holders errgroup.Group
	results := make(chan error, len(all))
	for _, m := range all {
		holders.Go(func() error { return m.holdFrozen(frozen, results) })
	}
	var err error
	for range all {
		err = errors.Join(err, <-results)
	}
	if err == nil {
		err = work(frozen)
	}
	err = cmp.Or(context.Cause(frozen), err)
	thaw()
	return cmp.Or(holders.Wait(), err)
}

// WhileStill is WhileFrozen for work that recurs every few seconds, and needs only a gap in the devices' writes.
// A volume whose writes are limited has them stalled instead: each freeze would let all its dirty data pass the limit.
func (f Freezer) WhileStill(ctx context.Context, records []*storage.Record, work func(context.Context) error) error {
	var toFreeze []*storage.Record
	var toStall []volume.ID
	for _, rec := range records {
		if f.Throttle.LimitsWrites(rec.Image.Image) {
			toStall = append(toStall, rec.ID)
		} else {
			toFreeze = append(toFreeze, rec)
		}
	}
	return f.WhileFrozen(ctx, toFreeze, func(ctx context.Context) error {
		resume := f.Throttle.Stall(toStall...)
		defer resume()
		defer time.AfterFunc(f.Limit, resume).Stop()
		return work(ctx)
	})
}

// flushUntilQuick keeps the freeze itself within the limit. That call writes out what is dirty with the
// writers stopped, and cannot be interrupted, so it is made only once a flush has been shown to fit.
func (f Freezer) flushUntilQuick(all []mounted) error {
	const tries, quick = 4, 50 * time.Millisecond
	var took time.Duration
	for range tries {
		began := time.Now()
		if err := flush(all); err != nil {
			return err
		}
		if took = time.Since(began); took <= min(quick, f.Limit/2) {
			break
		}
	}
	if took <= f.Limit/2 {
		return nil
	}
	return ErrFreezeLimit
}

// holdFrozen reports the result of the freeze, and thaws when ctx ends.
func (m mounted) holdFrozen(ctx context.Context, result chan<- error) error {
	began := time.Now()
	frozen, err := m.freeze()
	if result <- err; !frozen {
		return nil
	}
	<-ctx.Done()
	if err := m.thaw(); err != nil {
		return err
	}
	logs.From(ctx).Info("froze and thawed a volume",
		zap.String("frozen", string(m.rec.ID)), zap.Duration("took", time.Since(began)))
	return nil
}

// freeze reports false, and no error, for a filesystem that something else has frozen.
func (m mounted) freeze() (frozen bool, err error) {
	files, id := m.rec.Pool.Files, m.rec.ID
	defer files.LockFence(id).Unlock()
	if err := files.MarkFrozen(id); err != nil {
		return false, err
	}
	switch err := filesystem.Freeze(m.top); {
	case errors.Is(err, filesystem.ErrFrozen):
		return false, files.MarkThawed(id)
	case err != nil:
		return false, errors.Join(err, files.MarkThawed(id))
	}
	return true, nil
}

// thaw ends a copy's freeze. If the volume has been fenced meanwhile, the freeze passes to the fence.
func (m mounted) thaw() error {
	files, id := m.rec.Pool.Files, m.rec.ID
	fence := files.LockFence(id)
	defer fence.Unlock()
	if !fence.Up() {
		if err := filesystem.Thaw(m.top); err != nil {
			return err // the mark stays, so the next copy or start tries again
		}
	}
	return files.MarkThawed(id)
}
