// Package mount gives workloads their volumes: it attaches, formats, mounts, expands, freezes and releases them.
// Every operation is safe to repeat after a crash.
package mount

import (
	"context"

	"github.com/satchel-csi/satchel/internal/linux/filesystem"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/storage/changes"
	"github.com/satchel-csi/satchel/internal/storage/device"
	"github.com/satchel-csi/satchel/internal/storage/keywrap"
	"github.com/satchel-csi/satchel/internal/storage/throttle"
	"github.com/satchel-csi/satchel/internal/volume"
)

// Mounter stages and publishes the volumes of one node.
type Mounter struct {
	// AwaitLease, if set, returns once a volume may be written: it needs no lease or has one, and its fence is down.
	AwaitLease func(context.Context, storage.Image) error

	pools        *storage.Pools
	failedWrites *device.FailedWrites
	changes      *changes.Tracker
	throttle     *throttle.Throttle
	freezer      Freezer
	keys         *keywrap.Wrapper
	history      storage.Notes[history]
}

// history is a volume's recent past. Losing it in a restart is harmless.
type history struct {
	// staging is the staging path. The mount table cannot tell a stage from a publish.
	staging string
	// growth is why the last stage could not grow the filesystem.
	growth error
}

// New returns the Mounter of some pools.
func New(pools *storage.Pools, failedWrites *device.FailedWrites, changes *changes.Tracker, freezer Freezer) *Mounter {
	return &Mounter{
		pools: pools, failedWrites: failedWrites, changes: changes,
		throttle: freezer.Throttle, freezer: freezer, keys: keywrap.New(),
	}
}

// Forget drops what is known of an image that is deleted.
func (m *Mounter) Forget(img storage.Image) {
	m.history.Forget(img.ID)
	m.failedWrites.Forget(img)
	m.throttle.Forget(img.ID)
}

// findUsable returns a volume that a new workload may get. It notes the staging path even when it refuses
// a leaving volume: a restart forgets that path, and sealing the volume needs it.
func (m *Mounter) findUsable(h *storage.Handle, staging string) (*storage.Record, error) {
	rec, err := h.FindLive()
	if err != nil {
		return nil, err
	}
	if resolved, err := filesystem.Resolve(staging); err == nil {
		m.history.Update(rec.ID, func(h *history) { h.staging = resolved })
	}
	if rec.State == volume.Leaving {
		return nil, volume.ErrPrecondition.Errorf(
			"volume %s is being moved or restored, and takes no new workload on %s until that has ended",
			rec.ID, m.pools.Node())
	}
	return rec, nil
}

// findStaged returns a volume's devices and the mounts, for a stage at a path or a publish from it.
func findStaged(rec *storage.Record, staging string) (device.Attachment, error) {
	// A filesystem has one device, so the one at the staging path is all there is to find.
	return device.Find(rec.Image, device.Query{Mounts: true, Path: staging, StopAtPath: rec.Spec.Format.IsFilesystem()})
}
