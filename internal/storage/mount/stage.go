package mount

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/satchel-csi/satchel/internal/linux/filesystem"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/volume"
)

// Stage attaches a volume and, unless it is a block volume, mounts it at path.
// If it fails, the volume is left attached only if it is mounted elsewhere.
func (m *Mounter) Stage(ctx context.Context, id volume.ID, path string, access volume.Access) error {
	h, err := m.pools.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer h.Unlock()
	rec, err := m.findUsable(h, path)
	if err != nil {
		return err
	}
	err = m.stage(ctx, rec, path, access)
	if _, mayBeAttached := errors.AsType[mountError](err); mayBeAttached {
		return errors.Join(err, m.detachIfUnmounted(ctx, rec.Image))
	}
	return err
}

// mountError is a stage's failure that may have left the volume attached.
type mountError struct{ error }

func (e mountError) Unwrap() error { return e.error }

func (m *Mounter) stage(ctx context.Context, rec *storage.Record, path string, access volume.Access) (err error) {
	if err := m.admit(ctx, rec); err != nil {
		return err
	}
	defer m.throttle.Lift(rec.ID)() // for the check, the journal's replay and the growth
	if path, err = filesystem.Resolve(path); err != nil {
		return err
	}
	found, err := findStaged(rec, path)
	if err != nil {
		return err
	}
	if rec.Foreign() && access.Format != volume.Block {
		if err := m.acceptForeign(ctx, rec, found, access); err != nil {
			return err
		}
	}
	_, staged := found.ShownAt(path)
	if err := rec.Allows(access); err != nil {
		if staged {
			return volume.ErrConflict.Errorf("%w", err)
		}
		return err
	}
	if rec.Spec.Format == volume.Block {
		if _, err := m.attach(ctx, rec, found, false); err != nil {
			return err
		}
		return found.Refresh()
	}

	flags, err := parseFlags(access)
	if err != nil {
		return err
	}
	stage, mounted := found.Table.Top(path)
	if mounted && !staged {
		return volume.ErrPrecondition.Errorf("something else is mounted at %s", path)
	}
	key, err := m.openKey(ctx, rec, access.Passphrases)
	defer clear(key.plain)
	if err != nil {
		return err
	}
	thawIfLast(ctx, rec.Image, found, stayFrozen, path)
	if !staged && len(found.Devices) > 0 {
		// A device that only the freeze had kept from detaching is gone now.
		if found, err = findStaged(rec, path); err != nil {
			return err
		}
	}
	if staged && halted(rec, found) && len(found.Mounts().Except(path)) == 0 {
		if err := unmountHalted(ctx, found, path); err != nil {
			return err
		}
		staged = false
	}
	if staged {
		if err := checkSameMode(rec.ID, stage, flags.ReadOnly()); err != nil {
			return err
		}
		dev, _ := found.Writable()
		if err := checkLabels(rec, dev, flags, volume.ErrConflict); err != nil {
			return err
		}
		if key.plain != nil {
			if err := onTop(stage, func(top *os.File) error { return filesystem.Unlock(top, key.plain) }); err != nil {
				return err
			}
		}
		if err := found.Refresh(); err != nil {
			return err
		}
		if err := m.growInUse(ctx, rec, found); err != nil {
			m.postponeGrowth(ctx, rec, err)
		}
		return nil
	}
	if err := os.MkdirAll(path, 0o750); err != nil {
		return err
	}
	if err := m.mount(ctx, rec, key, found, path, flags); err != nil {
		return mountError{fmt.Errorf("stage volume %s: %w", rec.ID, rec.Pool.Explain(err))}
	}
	return nil
}

func parseFlags(access volume.Access) (filesystem.Flags, error) {
	flags, err := filesystem.ParseFlags(access.MountFlags)
	if access.ReadOnly || access.ReadersOnly {
		flags = flags.WithReadOnly()
	}
	return flags, err
}

func checkSameMode(id volume.ID, mounted filesystem.Entry, readOnly bool) error {
	if mounted.ReadOnly == readOnly {
		return nil
	}
	mode := "read-write"
	if mounted.ReadOnly {
		mode = "read-only"
	}
	return volume.ErrConflict.Errorf("volume %s is already mounted %s at %s", id, mode, mounted.Path)
}
