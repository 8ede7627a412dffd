package faults

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/linux/filesystem"
	"github.com/satchel-csi/satchel/internal/storage/pool"
	"github.com/satchel-csi/satchel/internal/volume"
)

// record reads what a node's disk says of an image, without the node's help. It has no state if there is none.
func (w *world) record(n *node, id volume.ID) volume.Image {
	img, err := pool.ReadRecord(n.file(id, ".json"))
	if !errors.Is(err, fs.ErrNotExist) {
		require.NoError(w.t, err, "the record of %s on %s is torn", id, n.name)
	}
	return img
}

// stat returns zeros for an image that has no file.
func (n *node) stat(id volume.ID) (size, allocated volume.Bytes) {
	var stat unix.Stat_t
	_ = unix.Stat(n.file(id, ".img"), &stat)
	return volume.Bytes(stat.Size), volume.Bytes(stat.Blocks) * 512
}

// devices counts the loop devices on each image of each node.
func (w *world) devices() map[*node]map[volume.ID]int {
	devices, err := sandbox.DevicesBelow(w.dir)
	require.NoError(w.t, err)
	counts := map[*node]map[volume.ID]int{}
	for _, n := range w.nodes() {
		counts[n] = map[volume.ID]int{}
		for _, device := range devices {
			if path := device.BackingPath(); strings.HasPrefix(path, n.pool()+"/") {
				counts[n][volume.ID(strings.TrimSuffix(filepath.Base(path), ".img"))]++
			}
		}
	}
	return counts
}

// requireRules checks what must hold at any moment of an operation. A copy may be running in the background.
func (w *world) requireRules(op operation) {
	for n, devices := range w.devices() {
		for id, count := range devices {
			require.Equal(w.t, 1, count, "the loop devices of %s", id)
			require.True(w.t, w.record(n, id).State.Serving(), "%s is attached on %s", id, n.name)
		}
		size, _ := n.stat(op.subject.ID)
		require.False(w.t, size > 0 && w.record(n, op.subject.ID).State == "", "%s has an image with no record", n.name)
		status := w.status(n)
		require.LessOrEqual(w.t, status.Promised+status.Room, status.Size, "%s promises more than it has", n.name)
	}
	for _, img := range w.images {
		var live, whole int
		for _, n := range w.nodes() {
			record := w.record(n, img.ID)
			superseded := op.supersedes && img == op.subject && record.Generation == img.generation
			if record.State.Serving() && !superseded {
				live++
			}
			complete := record.State.Owner() || record.State == volume.Received
			if size, _ := n.stat(img.ID); complete && size >= img.Size {
				whole++
				require.True(w.t, record.Contents.Formatted || !img.formatted, "%s would be formatted again on %s", img, n.name)
			}
		}
		require.LessOrEqual(w.t, live, 1, "%s is live twice", img)
		require.True(w.t, whole > 0 || (op.deletes && img == op.subject), "no complete copy of %s is left", img)
	}
}

// requireModel checks that the nodes hold what the model does and nothing else: files, promises, devices and mounts.
func (w *world) requireModel() {
	table, err := filesystem.ReadTable()
	require.NoError(w.t, err)
	devices := w.devices()
	for _, n := range w.nodes() {
		images := slices.DeleteFunc(slices.Clone(w.images), func(img *image) bool { return img.home != n })
		standbys := slices.DeleteFunc(slices.Clone(w.images), func(img *image) bool { return img.home == n || img.standby == nil })
		w.requireAttached(n, images, table, devices[n])
		w.requireAtRest(n, images)
		w.requireKept(n, standbys)
		w.requireNoBase(n, images)
		w.requireTracking(n, images)
		w.eventually(func(t require.TestingT) { requireFiles(t, n, images, standbys) })
		w.await("the end of its scratch files", n, func() bool { return !n.holdsScratch() })
		w.eventually(func(t require.TestingT) {
			require.Equal(t, w.promises(n, images, standbys), w.status(n).Promised, "the promises of %s", n.name)
		})
	}
}

// requireNoBase checks images that are complete. A base on one would vouch for data that a workload may change.
func (w *world) requireNoBase(n *node, images []*image) {
	for _, img := range images {
		_, err := unix.Getxattr(n.file(img.ID, ".img"), "user.satchel.base", nil)
		require.ErrorIs(w.t, err, unix.ENODATA, "%s still has the base of a copy", img)
	}
}

// eventually gives the work that the nodes do in the background some time to pass a check.
func (w *world) eventually(check func(require.TestingT)) { w.within(w.settling, check) }

func (w *world) within(limit time.Duration, check func(require.TestingT)) {
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); time.Sleep(poll) {
		if failureOf(check) == "" {
			return
		}
	}
	check(w.t)
}

func (w *world) requireAttached(n *node, images []*image, table filesystem.Table, haveDevices map[volume.ID]int) {
	var mounts, haveMounts []string
	devices := map[volume.ID]int{}
	for _, img := range images {
		if !img.mounted {
			continue
		}
		devices[img.ID], mounts = 1, append(mounts, img.Target)
		if img.Format != volume.Block {
			mounts = append(mounts, img.Staging)
			w.await("the end of a freeze for a standby", n, func() bool { return img.standby == nil || !img.mayBeFrozen() })
			require.False(w.t, thaw(img, table), "%s was left frozen", img)
		}
	}
	for _, entry := range table {
		if strings.HasPrefix(entry.Path, n.Dir+"/mounts/") {
			haveMounts = append(haveMounts, entry.Path)
		}
	}
	require.ElementsMatch(w.t, mounts, haveMounts)
	require.Equal(w.t, devices, haveDevices, "the loop devices on %s", n.name)
}

// mayBeFrozen reports whether the node has marked a freeze, which it does before it begins one.
func (img *image) mayBeFrozen() bool {
	_, err := os.Stat(img.home.file(img.ID, ".frozen"))
	return err == nil
}

// requireFiles leaves saved marks to requireTracking.
func requireFiles(t require.TestingT, n *node, images, standbys []*image) {
	have, err := filepath.Glob(n.file("*", ""))
	require.NoError(t, err)
	var want []string
	for _, img := range slices.Concat(images, standbys) {
		want = append(want, n.file(img.ID, ".img"), n.file(img.ID, ".json"))
		if img.home != n || img.promoted {
			have = slices.DeleteFunc(have, func(path string) bool { return idOf(path) == img.ID && inJournal(path) })
		}
	}
	require.ElementsMatch(t, want, slices.DeleteFunc(have, func(path string) bool { return step{path: path}.onMarks() }))
}

// idOf returns the image that a file of a pool belongs to.
func idOf(path string) volume.ID {
	id, _, _ := strings.Cut(filepath.Base(path), ".")
	return volume.ID(id)
}

// promises returns the room that a node's copies need. A standby follows its volume's growth by itself, in time.
func (w *world) promises(n *node, images, standbys []*image) (total volume.Bytes) {
	for _, img := range images {
		if _, allocated := n.stat(img.ID); img.isSnapshot() {
			total += min(allocated, img.Size)
		} else {
			total += img.Size
		}
	}
	for _, img := range standbys {
		// A kill between the growth of the file and of the record leaves the file's size as the one that counts.
		size, _ := n.stat(img.ID)
		total += max(size, w.record(n, img.ID).Spec.Size)
	}
	return total
}

// requireTracking checks that a node has marks only for standbys and for next backups, and no eBPF program without any.
func (w *world) requireTracking(n *node, images []*image) {
	tracked := map[volume.ID]bool{}
	for _, img := range images {
		if img.standby != nil || img.backedUp {
			tracked[img.ID] = true
		}
	}
	w.within(max(w.settling, patience/24), func(t require.TestingT) {
		kept, _ := filepath.Glob(n.file("*", ".marks*"))
		if kept = slices.DeleteFunc(kept, func(path string) bool { return tracked[idOf(path)] }); len(tracked) == 0 {
			kept = append(kept, n.program()...)
		}
		require.Empty(t, kept, "%s still tracks changes", n.name)
	})
}

// requireAtRest checks the records of a node's live images, on its disk and in its memory.
func (w *world) requireAtRest(n *node, images []*image) {
	inventory, err := n.peer.Inventory(w.ctx)
	require.NoError(w.t, err)
	for _, img := range images {
		i := slices.IndexFunc(inventory, func(held volume.Held) bool { return held.ID == img.ID })
		require.GreaterOrEqual(w.t, i, 0, "%s has forgotten %s", n.name, img)
		record, remembered := w.record(n, img.ID), inventory[i].Image
		if record.Contents.Key != nil { // An inventory has no keys.
			remembered, err = n.peer.Get(w.ctx, img.ID)
			require.NoError(w.t, err)
		}
		remembered.Pairing = record.Pairing // No answer has it.
		require.Equal(w.t, record, remembered)
		require.Equal(w.t, img.ref(), record.Ref())
		require.True(w.t, record.State == volume.Live && record.Sender == volume.Sender{}, "%s has the record %+v", img, record)
		require.Equal(w.t, img.standby != nil, record.Pairing != nil, "%s has the pairing %+v", img, record.Pairing)
		size, allocated := n.stat(img.ID)
		require.Equal(w.t, []volume.Bytes{img.Size, img.Size}, []volume.Bytes{size, record.Spec.Size}, "the sizes of %s", img)
		require.True(w.t, allocated >= size || !img.isThick() || img.isSnapshot(), "%s has only %s allocated", img, allocated)
	}
}

func (w *world) thawAll(n *node) {
	table, _ := filesystem.ReadTable()
	for _, img := range w.images {
		if img.home == n {
			thaw(img, table)
		}
	}
}

// thaw reports whether a volume was frozen.
func thaw(img *image, table filesystem.Table) bool {
	const iocThaw = 0xc0045878
	entry, mounted := table.Top(img.Staging)
	if !mounted {
		return false
	}
	top, err := filesystem.OpenOn(entry.Dev, img.Staging)
	if err != nil {
		return false
	}
	defer top.Close()
	return unix.IoctlSetInt(int(top.Fd()), iocThaw, 0) == nil
}

// requireNothingLeft retires every image and backup, and checks that the disks and the bucket have their space back.
func (w *world) requireNothingLeft() {
	w.doing = "the last check of every image"
	for len(w.images) > 0 {
		w.retire(w.images[0])
	}
	if w.bucket != nil {
		w.requireEmptyBucket()
	}
	w.requireModel()
	for _, n := range w.nodes() {
		// A folder does not shrink, and XFS keeps a chunk of inodes.
		w.await("its free space", n, func() bool { return n.free-w.status(n).Free <= 64*volume.KiB })
	}
}

func (w *world) await(what string, n *node, condition func() bool) {
	for deadline := time.Now().Add(patience / 4); !condition(); time.Sleep(poll) {
		require.True(w.t, time.Now().Before(deadline), "%s waits in vain for %s", n.name, what)
	}
}

// witness takes the first failure of some checks, in place of the test.
type witness struct{ text string }

func (c *witness) Errorf(format string, args ...any) { c.text = fmt.Sprintf(format, args...) }
func (c *witness) FailNow()                          { runtime.Goexit() }

// failureOf returns "" if a check passes.
func failureOf(check func(require.TestingT)) string {
	var seen witness
	var checking sync.WaitGroup
	checking.Go(func() { check(&seen) })
	checking.Wait()
	return seen.text
}
