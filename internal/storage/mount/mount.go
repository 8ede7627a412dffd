package mount

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/satchel-csi/satchel/internal/linux/extent"
	"github.com/satchel-csi/satchel/internal/linux/filesystem"
	"github.com/satchel-csi/satchel/internal/linux/loop"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/storage/device"
	"github.com/satchel-csi/satchel/internal/volume"
)

// mount formats and attaches an image as needed, and shows its filesystem at path, grown if that is possible.
func (m *Mounter) mount(
	ctx context.Context, rec *storage.Record, key volumeKey, found device.Attachment,
	path string, flags filesystem.Flags,
) error {
	if !rec.Contents.Formatted {
		if err := m.detach(ctx, rec.Image, found); err != nil {
			return err
		}
		found.Devices = nil
		err := format(ctx, rec)
		if m.changes.Rewritten(rec.Image); err != nil {
			return err
		}
	}
	dev, err := m.attach(ctx, rec, found, false)
	if err != nil {
		return err
	}
	a := attempt{freezer: m.freezer, device: dev, key: key, path: path, flags: flags, elsewhere: dev.Busy(), grow: true}
	err = a.run(ctx, rec)
	if err == nil {
		_ = m.swapGrowthFailure(rec.ID, nil) // an earlier failure no longer matters
	}
	if !errors.Is(err, errGrowth) || !m.postponeGrowth(ctx, rec, err) {
		return err
	}
	// The failure may have shut the filesystem down or marked it for repair, so everything starts over.
	if !a.elsewhere && !(device.Attachment{Devices: []loop.Device{dev}}).AwaitIdle(ctx) {
		return err
	}
	a.grow = false
	return a.run(ctx, rec)
}

// attempt is one try at mounting an attached image.
type attempt struct {
	freezer Freezer
	device  loop.Device
	key     volumeKey
	path    string
	flags   filesystem.Flags
	// elsewhere is set if the filesystem is mounted already. It was checked then, and cannot be now.
	elsewhere bool
	// grow is unset for the attempt that follows a failed growth.
	grow bool
}

// run shows the filesystem only after the record says that it is
// formatted, so no workload can write to an image that might be formatted again.
func (a attempt) run(ctx context.Context, rec *storage.Record) error {
	if !a.elsewhere {
		if err := a.prepareUnmounted(ctx, rec); err != nil {
			return err
		}
	} else if err := checkLabels(rec, a.device, a.flags, volume.ErrPrecondition); err != nil {
		return err
	}
	private, err := filesystem.Mount(a.device.Path(), rec.Spec.Format, a.flags)
	// XFS fails once it has shut down, and an ext4 that has turned read-only takes no writable mount.
	if a.elsewhere && (errors.Is(err, syscall.EIO) || errors.Is(err, syscall.EBUSY)) && rec.Pool.Probe() == nil {
		return volume.ErrPrecondition.Errorf("its device is held by another program, or by a mount in another "+
			"namespace that has stopped after an error: end the process that holds %s: %w", a.device.Path(), err)
	}
	if err != nil {
		return err
	}
	defer private.Close()

	if !rec.Contents.Formatted {
		if err := private.Initialize(rec.Spec.Owner, a.key.plain); err != nil {
			return err
		}
		err := rec.Update(func(img *volume.Image) {
			img.Contents.Formatted, img.Contents.FilesystemSize, img.Contents.Key = true, img.Spec.Size, a.key.wrapped
		})
		if err != nil {
			return err
		}
	}
	if a.key.plain != nil {
		if err := filesystem.Unlock(private.Top, a.key.plain); err != nil {
			return err
		}
	}
	if a.grow && rec.NeedsGrowth() && filesystem.CanGrowMounted(rec.Spec.Format) {
		if err := a.freezer.grow(ctx, mounted{rec, private.Top}); err != nil {
			return fmt.Errorf("%w: %w", errGrowth, err)
		}
	}
	return private.Show(a.path)
}

// prepareUnmounted does the repair and the growth that must come before a mount.
func (a attempt) prepareUnmounted(ctx context.Context, rec *storage.Record) error {
	err := filesystem.Check(ctx, a.device.Path(), rec.Spec.Format)
	if err != nil || !rec.NeedsGrowth() || filesystem.CanGrowMounted(rec.Spec.Format) {
		return err
	}
	if !a.grow {
		return filesystem.RepairAfterGrowth(ctx, a.device.Path())
	}
	if err = filesystem.GrowUnmounted(ctx, a.device.Path()); err == nil {
		err = rec.Update(markGrown)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errGrowth, err)
	}
	return nil
}

func format(ctx context.Context, rec *storage.Record) error {
	file, err := rec.Open(os.O_RDWR)
	if err != nil {
		return err
	}
	defer file.Close()
	// If the last attempt failed as it recorded its success, the disk may say "formatted".
	if written, err := extent.NextData(file, 0); err != nil {
		return rec.Pool.Explain(err)
	} else if written < int64(rec.Spec.Size) {
		if err := rec.Update(func(img *volume.Image) { img.Contents.Formatted = false }); err != nil {
			return err
		}
	}
	return filesystem.Format(ctx, file, rec.Spec)
}
