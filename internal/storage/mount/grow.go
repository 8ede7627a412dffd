package mount

import (
	"context"
	"errors"
	"os/exec"

	"go.uber.org/zap"

	"github.com/satchel-csi/satchel/internal/linux/filesystem"
	"github.com/satchel-csi/satchel/internal/logs"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/storage/device"
	"github.com/satchel-csi/satchel/internal/volume"
)

// Expand makes the volume at path as large as its image, and returns that size.
func (m *Mounter) Expand(ctx context.Context, id volume.ID, path string, sizes volume.Range) (volume.Bytes, error) {
	h, err := m.pools.Lock(ctx, id)
	if err != nil {
		return 0, err
	}
	defer h.Unlock()

	rec, err := h.FindLive()
	if err != nil {
		return 0, err
	}
	if err := m.admit(ctx, rec); err != nil {
		return 0, err
	}
	found, err := requireMounted(rec.Image, path)
	if err != nil {
		return 0, err
	}
	if !sizes.Contains(rec.Spec.Size) {
		return 0, volume.ErrOutOfRange.Errorf(
			"the image of volume %s has %d bytes, which is outside the requested range: "+
				"the controller grows it first, and it cannot shrink", id, rec.Spec.Size)
	}
	defer m.throttle.Lift(id)()
	if err := found.Refresh(); err != nil {
		return 0, err
	}
	// kubelet calls between a stage and the pod's start. To repeat a growth that has just failed
	// could shut the filesystem down under that pod.
	if failure := m.swapGrowthFailure(id, nil); failure != nil && rec.NeedsGrowth() {
		return 0, errCouldNotGrow(rec, failure)
	}
	if rec.NeedsGrowth() && !filesystem.CanGrowMounted(rec.Spec.Format) {
		return 0, volume.ErrPrecondition.Errorf(
			"growing a mounted ext4 filesystem needs CAP_SYS_RESOURCE, which the driver lacks: "+
				"volume %s will grow when it is next mounted, so restart its pod", id)
	}
	if err := m.growInUse(ctx, rec, found); err != nil {
		return 0, errCouldNotGrow(rec, err)
	}
	return rec.Spec.Size, nil
}

// errCouldNotGrow has the one kind of failure in spite of which kubelet starts a pod on the volume.
func errCouldNotGrow(rec *storage.Record, cause error) error {
	return volume.ErrPrecondition.Errorf("the filesystem of volume %s could not grow, and may keep its size: "+
		"mend the cause, then restart the workload: %w", rec.ID, rec.Pool.Explain(cause))
}

// errGrowth marks a growth that failed in a stage. The filesystem is still usable at its old size.
var errGrowth = errors.New("grow the filesystem")

// postponeGrowth notes a stage's failure to grow a filesystem, and reports whether the stage goes on without.
// It does, unless resize2fs was killed for the first time: that is worth the caller's retry, since an ext4
// that needs the program gets no other chance until its next stage.
func (m *Mounter) postponeGrowth(ctx context.Context, rec *storage.Record, failure error) bool {
	earlier := m.swapGrowthFailure(rec.ID, failure)
	if exit, ran := errors.AsType[*exec.ExitError](failure); ran && !exit.Exited() && earlier == nil {
		return false
	}
	logs.From(ctx).Warn("a filesystem could not grow, and is mounted at its old size",
		zap.Error(rec.Pool.Explain(failure)))
	return true
}

// growInUse grows the filesystem that is mounted from refreshed devices, if that is due and possible.
func (m *Mounter) growInUse(ctx context.Context, rec *storage.Record, found device.Attachment) error {
	dev, inUse := found.Writable()
	if !inUse || !rec.NeedsGrowth() || !filesystem.CanGrowMounted(rec.Spec.Format) {
		return nil
	}
	top, err := device.OpenFilesystem(dev, rec.Spec.Format)
	if err != nil {
		return err
	}
	defer top.Close()
	return m.freezer.grow(ctx, mounted{rec, top})
}

// grow makes a mounted filesystem fill its image, and records that.
func (f Freezer) grow(ctx context.Context, m mounted) error {
	if err := filesystem.GrowMounted(m.top, m.rec.Spec.Format, m.rec.Spec.Size); err != nil {
		return err
	}
	// The record must not run ahead of the filesystem.
	if err := f.saveGrowth(ctx, m); err != nil {
		return err
	}
	return m.rec.Update(markGrown)
}

// saveGrowth puts a filesystem's new size into its image.
//
// A sync leaves the size of XFS in the log only. Many kernels check the log's entries against the size in the
// superblock, and refuse to mount if one lies in the new space. That would be the fate of a snapshot, a standby or a
// power cut from that time. A freeze writes the superblock. So does setting the label, but before Linux commit
// 41a28c865d1d that call hangs for good if its write to the log fails, as it may in a full pool.
func (f Freezer) saveGrowth(ctx context.Context, m mounted) error {
	if m.rec.Spec.Format != volume.XFS {
		return filesystem.Flush(m.top)
	}
	return f.hold(ctx, []mounted{m}, func(context.Context) error { return nil })
}

func markGrown(img *volume.Image) { img.Contents.FilesystemSize = img.Spec.Size }

// swapGrowthFailure notes why a stage could not grow a filesystem, or nil, and returns the last such note.
func (m *Mounter) swapGrowthFailure(id volume.ID, failure error) (last error) {
	m.history.Update(id, func(h *history) { last, h.growth = h.growth, failure })
	return last
}
