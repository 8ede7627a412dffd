package replication_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/satchel-csi/satchel/internal/backup/layer"
	"github.com/satchel-csi/satchel/internal/backup/object"
	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/linux/extent"
	"github.com/satchel-csi/satchel/internal/replication"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/storage/changes"
	"github.com/satchel-csi/satchel/internal/storage/store"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
)

// onBothPools runs a test on a pool with reflinks and on one without.
func onBothPools(t *testing.T, test func(t *testing.T, d *director), options ...func(*store.Config)) {
	t.Helper()
	for _, disk := range []sandbox.DiskFormat{sandbox.Ext4Disk, sandbox.XFSDisk} {
		t.Run(string(disk), func(t *testing.T) { test(t, newFixture(t, disk, options...).newDirector()) })
	}
}

// shortestRounds makes a checkpoint after each stride of an upload, and after each piece of a restore.
func shortestRounds(config *store.Config) { config.Backups.Round = time.Nanosecond }

func (f *fixture) reflinks() bool { return f.node.All()[0].Reflinks() }

func (u *upload) requireHolds(want ...[]byte) {
	require.True(u.t, slices.EqualFunc(want, u.images(), bytes.Equal), "the backup differs from its source")
}

// requireCurrent checks the backup of a volume that has not been written since.
func (u *upload) requireCurrent() *upload {
	u.requireHolds(u.contents(u.node, u.request.Members[0].Source))
	return u
}

// spread makes a volume with a megabyte of data in each of four strides.
func (f *fixture) spread() volume.Image {
	img := describe("spread")
	img.Spec = img.Spec.SizedFor(3*extent.Stride + imageSize)
	img = f.create(img)
	for i := range volume.Bytes(4) {
		f.scribble(f.node, img.ID, i*extent.Stride, volume.MiB)
	}
	return img
}

// takeAllRoom leaves the pool less than a hold needs.
func (f *fixture) takeAllRoom() {
	img := describe("filler")
	img.Spec = img.Spec.SizedFor(f.node.Status().Pools[0].Room)
	f.create(img)
}

func TestBackupsOfVolumesInUseShowOneInstant(t *testing.T) {
	framework.Slow(t)
	for _, volumes := range []int{1, 3} {
		t.Run(fmt.Sprint(volumes), func(t *testing.T) {
			onBothPools(t, func(t *testing.T, d *director) {
				t.Helper()
				c, sources := d.startChain(volumes)
				for round := range 4 {
					least, u := c.awaitSteps(t, 200), d.begin(sources...)
					require.NoError(t, u.until(u.step, u.fixed))
					most := c.done.Load() + 1
					if c.awaitSteps(t, 50); round == 2 {
						d.restart(func() { c.awaitSteps(t, 20) })
					}
					images := u.finish().images()
					c.requireInstant(t, images, least)
					require.False(t, c.isInstant(images, most+40), "the backup has writes from after its instant")
				}
				d.requireFallbacks(none)
			})
		})
	}
}

func TestBackupsThatRestartsCutShortShowOneInstant(t *testing.T) {
	framework.Slow(t)
	onBothPools(t, func(t *testing.T, d *director) {
		t.Helper()
		c, sources := d.startChain(2)
		for steps := range 5 {
			least, u := c.awaitSteps(t, 100), d.begin(sources...)
			for range steps + 1 {
				require.NoError(t, u.step())
			}
			d.restart(func() { c.awaitSteps(t, 20) })
			c.requireInstant(t, u.finish().images(), least)
			if steps%2 == 0 {
				clear(d.heads) // so that the next one begins with a sweep
			}
		}
	})
}

// Without the tracker a filesystem is frozen, and compared with digests that were fetched before.
func TestBackupsOfFilesystemsWithoutTheTrackerSendOnlyWhatDiffers(t *testing.T) {
	framework.Slow(t)
	onBothPools(t, func(t *testing.T, d *director) {
		t.Helper()
		c, access := &chain{blocks: 256}, volume.Access{Format: volume.Ext4}
		var sources []volume.Image
		for i := range 2 {
			source := describe(fmt.Sprint("filesystem ", i))
			source.Spec = volume.DefaultSpec(volume.Ext4).SizedFor(32 * volume.MiB)
			require.NoError(t, d.node.Stage(t.Context(), d.create(source).ID, d.staging(source.ID), access))
			require.NoError(t, os.WriteFile(filepath.Join(d.staging(source.ID), "still"), bytes.Repeat([]byte("still"), 2<<20), 0o600))
			file, err := os.OpenFile(filepath.Join(d.staging(source.ID), "chain"), os.O_RDWR|os.O_CREATE|unix.O_DIRECT, 0o600)
			require.NoError(t, errors.Join(err, file.Truncate(c.blocks*block), file.Sync()))
			t.Cleanup(func() { file.Close() })
			c.files, sources = append(c.files, file), append(sources, source)
		}
		stop := c.start(t)
		d.backUp(sources...)
		least := c.awaitSteps(t, 200)
		u := d.begin(sources...)
		require.NoError(t, u.until(func() error {
			if u.waiting() {
				c.awaitSteps(t, 2) // a freeze that waited for this grant would run into its limit, and fail the upload
			}
			return u.step()
		}, u.complete))
		u.finish()
		c.awaitSteps(t, 20)
		stop()
		require.Less(t, u.sent(), 6*volume.MiB)

		var images [][]byte
		for i := range sources {
			id := u.restoreOf(i).finish().ID
			require.NoError(t, d.node.Stage(t.Context(), id, d.staging(id), access))
			data, err := os.ReadFile(filepath.Join(d.staging(id), "chain"))
			require.NoError(t, err)
			images = append(images, data)
		}
		c.requireInstant(t, images, least)
	}, hashesOnly)
}

func TestBlockVolumeThatLeavesNoGapIsReflinkedWhole(t *testing.T) {
	d := newFixture(t, sandbox.XFSDisk, hashesOnly).newDirector()
	c, sources := d.startChain(1)
	for range 3 {
		least := c.awaitSteps(t, 200)
		c.requireInstant(t, d.backUp(sources...).images(), least)
	}
}

func TestBackupAfterARebootComparesUnlessTheVolumeWasUnstaged(t *testing.T) {
	t.Parallel()
	onBothPools(t, func(t *testing.T, d *director) {
		t.Helper()
		rebootAndBackUp := func(compares bool) {
			t.Helper()
			d.restart(d.changeBootInMarks)
			u := d.backUp(d.source).requireCurrent()
			require.Equal(t, compares, u.compared)
			require.LessOrEqual(t, u.sent(), volume.Bytes(block))
		}
		d.backUp(d.source)
		rebootAndBackUp(false)
		dev := d.stage(d.source.ID)
		d.scribble(d.node, d.source.ID, 9*block, block) // as a write whose mark the power cut has taken
		rebootAndBackUp(true)
		d.write(dev, 10)
		d.unstage(dev)
		rebootAndBackUp(false)
	})
}

func TestIncrementReadsOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	onBothPools(t, func(t *testing.T, d *director) {
		t.Helper()
		dev := d.stage(d.source.ID)
		require.Equal(t, 4*volume.MiB, d.backUp(d.source).requireCurrent().sent())
		increment := func(blocks volume.Bytes) {
			t.Helper()
			u := d.backUp(d.source).requireCurrent()
			require.Equal(t, blocks*block, u.sent())
			require.False(t, u.compared)
		}
		increment(0)
		d.write(dev, 1, 7, 3000)
		require.NoError(t, extent.Punch(dev, extent.Range{Offset: 100 * block, Length: 200 * block}))
		increment(3)
		for n := range int64(200) { // long enough a run to be reflinked
			d.write(dev, 901+n)
		}
		increment(200)

		d.write(dev, 2)
		d.restart(func() { d.write(dev, 2000) })
		increment(2)

		d.write(dev, 3)
		d.unstage(dev)
		d.restart(func() {})
		dev = d.stage(d.source.ID)
		d.write(dev, 4)
		increment(2)

		grown, err := d.node.Grow(t.Context(), d.source.ID, 2*imageSize)
		require.NoError(t, errors.Join(err, dev.Close()))
		dev = d.stage(d.source.ID)
		d.write(dev, int64(grown.Spec.Size)/block-1)
		increment(1)
		d.requireFallbacks(none)

		require.DirExists(t, d.config.PinDir)
		d.unstage(dev)
		require.NoError(t, d.node.Delete(t.Context(), d.source.ID))
		require.NoDirExists(t, d.config.PinDir)
		require.NoFileExists(t, d.marksPath())
	})
}

// A standby saves the marks after each of its rounds, and a busy node saves those of all its volumes every few seconds.
func TestLargeBookmarkIsSavedOnlyAtAStopOrAnUnstage(t *testing.T) {
	t.Parallel()
	const scattered = 9000
	f, img := newFixture(t, sandbox.Ext4Disk), describe("busy")
	img.Spec = img.Spec.SizedFor(2 * scattered * block)
	f.source = f.create(img)
	stopped, killed, unstaged, dev := f.newDirector(), f.newDirector(), f.newDirector(), f.stage(f.source.ID)
	killed.name, unstaged.name = "killed", "unstaged"
	f.write(dev, 0, 2)
	for _, d := range []*director{stopped, killed, unstaged} {
		d.backUp(f.source)
	}
	for n := range int64(scattered) {
		require.NoError(t, extent.Punch(dev, extent.Range{Offset: 2 * n * block, Length: block}))
	}
	f.write(dev, 1)
	saver := f.newDirector()
	saver.name = "saver"
	saver.backUp(f.source)
	routine, err := os.ReadFile(f.marksPath())
	require.NoError(t, err)
	require.Less(t, len(routine), 8<<10)

	f.restart(func() {})
	require.False(t, stopped.backUp(f.source).requireCurrent().compared)
	f.unstage(dev)
	f.restart(f.changeBootInMarks)
	require.False(t, unstaged.backUp(f.source).requireCurrent().compared)

	dev = f.stage(f.source.ID)
	f.write(dev, 3)
	routine, err = os.ReadFile(f.marksPath())
	require.NoError(t, err)
	f.restart(func() { require.NoError(t, os.WriteFile(f.marksPath(), routine, 0o600)) })
	require.True(t, killed.backUp(f.source).requireCurrent().compared)
	f.requireFallbacks(none)
}

func TestEachTargetHasItsOwnMarks(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sandbox.Ext4Disk)
	often, seldom, dev := f.newDirector(), f.newDirector(), f.stage(f.source.ID)
	seldom.name = "other"
	seldom.backUp(f.source)
	for n := range int64(4) {
		f.write(dev, n)
		often.backUp(f.source)
	}
	u := seldom.backUp(f.source).requireCurrent()
	require.Equal(t, volume.Bytes(4*block), u.sent())
	require.False(t, u.compared)
}

func TestBackupFromAnotherBaseIsRightAndSendsOnlyWhatDiffers(t *testing.T) {
	t.Parallel()
	onBothPools(t, func(t *testing.T, d *director) {
		t.Helper()
		id, dev := d.source.ID, d.stage(d.source.ID)
		var stacks []volume.Stack
		for n := range int64(4) {
			d.write(dev, n)
			d.backUp(d.source)
			stacks = append(stacks, d.heads[id])
		}
		from := func(base volume.Stack, blocks volume.Bytes, compares bool) {
			t.Helper()
			d.heads[id] = base
			u := d.backUp(d.source).requireCurrent()
			require.Equal(t, blocks*block, u.sent())
			require.Equal(t, compares, u.compared)
		}
		d.write(dev, 10)
		from(stacks[2], 2, false) // the latest backup was deleted
		from(stacks[3], 1, true)  // and is back, beside another that began from the same base
		from(stacks[0], 4, true)

		require.NoError(t, extent.Punch(dev, extent.Range{Offset: 20 * block, Length: 500 * block}))
		d.write(dev, 11)
		d.restart(func() { require.NoError(t, os.Remove(d.marksPath())) })
		from(d.heads[id], 1, true)
	})
}

func TestVolumeThatWasMadeAgainSmallerInheritsNothing(t *testing.T) {
	t.Parallel()
	d := newFixture(t, sandbox.Ext4Disk).newDirector()
	d.backUp(d.source)
	require.NoError(t, d.node.Delete(t.Context(), d.source.ID))
	small := describe("source")
	small.Spec.Size = volume.MiB
	require.Empty(t, d.backUp(d.create(small)).requireCurrent().progress.Members[0].Checkpoint.Layers)
}

func TestInstantIsFixedBeforeAnythingIsGranted(t *testing.T) {
	t.Parallel()
	onBothPools(t, func(t *testing.T, d *director) {
		t.Helper()
		dev := d.stage(d.source.ID)
		if !d.reflinks() {
			d.backUp(d.source)
		}
		d.write(dev, 1, 2)
		want, began, u := d.contents(d.node, d.source.ID), time.Now(), d.begin(d.source)
		require.NoError(t, u.until(u.ask, u.fixed))
		require.WithinRange(t, u.progress.Instant, began, time.Now())
		require.False(t, u.complete())
		require.Positive(t, d.heldRoom())

		d.write(dev, 2, 3)
		d.restart(func() { d.write(dev, 1) })
		require.Positive(t, d.heldRoom())
		require.Len(t, d.node.Inventory(), 1)
		u.finish().requireHolds(want)
		next := d.backUp(d.source).requireCurrent()
		require.Equal(t, volume.Bytes(3*block), next.sent())
		require.False(t, next.compared)
	})
}

func TestFirstBackupWithoutReflinksHoldsNoSecondCopy(t *testing.T) {
	t.Parallel()
	d := newFixture(t, sandbox.Ext4Disk).newDirector()
	u := d.begin(d.source)
	require.NoError(t, u.until(u.ask, u.waiting))
	require.False(t, u.fixed())
	require.NoError(t, u.until(u.step, func() bool { return d.heldRoom() > 0 || u.complete() }))
	require.Zero(t, d.heldRoom())
	u.finish().requireCurrent()
}

func TestPoolWithoutRoomIsBackedUp(t *testing.T) {
	framework.Slow(t)
	onBothPools(t, func(t *testing.T, d *director) {
		t.Helper()
		c, sources := d.startChain(1)
		d.takeAllRoom()
		for range 3 {
			least := c.awaitSteps(t, 500)
			c.requireInstant(t, d.backUp(sources...).images(), least)
		}
	})
}

func TestUploadResumesFromItsCheckpoint(t *testing.T) {
	framework.Slow(t)
	t.Parallel()
	onBothPools(t, func(t *testing.T, d *director) {
		t.Helper()
		source := d.spread()
		dev := d.stage(source.ID)
		for _, kind := range []string{"full", "increment"} {
			if kind == "increment" {
				// The marks of these zeros fill strides, and so make rounds.
				require.NoError(t, extent.Punch(dev, extent.Range{Length: 3 * extent.Stride}))
				d.write(dev, 0, extent.Stride/block, 2*extent.Stride/block)
			}
			u, before := d.begin(source), len(d.heads[source.ID].Layers)
			recorded := func() []volume.Layer { return u.request.Members[0].Recorded.Layers }
			require.NoError(t, u.until(u.step, func() bool { return len(recorded()) > before && recorded()[before].Packs >= 2 }))
			require.False(t, u.complete())
			kept := slices.Clone(recorded())
			d.restart(func() {})
			u.request.Access.Grants = nil
			u.finish().requireCurrent()
			require.Equal(t, kept, recorded()[:len(kept)])
			require.Len(t, recorded(), before+2, "each process writes one layer")
			require.Equal(t, map[string]volume.Bytes{"full": 4 * volume.MiB, "increment": 3 * block}[kind], u.sent())
		}
	}, shortestRounds)
}

func TestUploadWaitsUntilItsCheckpointIsRecorded(t *testing.T) {
	t.Parallel()
	d := newFixture(t, sandbox.Ext4Disk, shortestRounds).newDirector()
	u := d.begin(d.spread())
	grantOnly := func() error {
		defer func() { u.request.Access = d.access(u.progress.Needs) }()
		return u.ask()
	}
	require.NoError(t, u.until(grantOnly, func() bool { return u.waiting() }))
	require.NoError(t, u.until(grantOnly, func() bool { return len(u.progress.Members[0].Checkpoint.Layers) > 0 }))
	require.NoError(t, errors.Join(grantOnly(), grantOnly()))
	require.Equal(t, volume.MiB, u.sent())
	u.finish().requireCurrent()
}

func TestUploadGoesOnAfterAnErrorWithTheSameInstant(t *testing.T) {
	t.Parallel()
	d := newFixture(t, sandbox.XFSDisk).newDirector()
	want, u := d.contents(d.node, d.source.ID), d.begin(d.source)
	require.NoError(t, u.until(u.ask, func() bool { return u.fixed() && u.waiting() }))
	u.request.Access = d.access(u.progress.Needs)
	require.NoError(t, os.Rename(d.folder, d.folder+"-unmounted"))
	err := u.until(u.ask, u.complete)
	require.ErrorIs(t, err, volume.ErrUnavailable)
	require.NotErrorIs(t, err, volume.ErrPrecondition, "a director takes that for a lost instant")
	require.NoError(t, os.Rename(d.folder+"-unmounted", d.folder))
	d.scribble(d.node, d.source.ID, 0, volume.MiB)
	u.finish().requireHolds(want)
}

func TestLostInstantFailsTheUpload(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(data, note string) error{
		"no data":      func(data, _ string) error { return os.Remove(data) },
		"short data":   func(data, _ string) error { return os.Truncate(data, block) },
		"no note":      func(_, note string) error { return os.Remove(note) },
		"damaged note": func(_, note string) error { return replaceIn(note, `"whole":true`, `"whole":false`) },
		"newer note":   func(_, note string) error { return replaceIn(note, `"version":1`, `"version":2`) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newFixture(t, sandbox.XFSDisk).newDirector()
			u := d.begin(d.source, d.create(describe("second")))
			require.NoError(t, u.until(u.ask, u.fixed))
			files := d.holdFiles()
			d.restart(func() { require.NoError(t, damage(files[0], files[1])) })
			require.ErrorIs(t, u.ask(), volume.ErrPrecondition)
			d.requireNoHolds()
		})
	}
}

func replaceIn(path, old, text string) error {
	data, err := os.ReadFile(path)
	return errors.Join(err, os.WriteFile(path, []byte(strings.Replace(string(data), old, text, 1)), 0o600))
}

func TestHoldOfChangesRefusesAnotherStack(t *testing.T) {
	t.Parallel()
	d := newFixture(t, sandbox.Ext4Disk).newDirector()
	dev := d.stage(d.source.ID)
	d.backUp(d.source)
	d.write(dev, 1)
	u := d.begin(d.source)
	require.NoError(t, u.until(u.ask, u.fixed))
	d.restart(func() {})
	u.request.Members[0].Recorded = volume.Stack{}
	require.ErrorIs(t, u.until(u.step, u.complete), volume.ErrPrecondition)
}

func TestUploadThatNobodyAsksForIsGivenUp(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"at once", "after a restart", "for a later one"} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			d := newFixture(t, sandbox.XFSDisk).newDirector()
			shorten := func() { d.config.Backups.Expiry = 2 * time.Second }
			if when == "at once" {
				d.restart(shorten)
			}
			u := d.begin(d.source)
			if err := u.until(u.ask, u.fixed); when != "at once" { // on a slow machine, that may have expired already
				require.NoError(t, err)
			}
			switch when {
			case "after a restart":
				d.restart(shorten)
			case "for a later one":
				d.backUp(d.source).requireCurrent()
			}
			require.Eventually(t, func() bool { return len(d.holdFiles()) == 0 && d.heldRoom() == 0 }, patience, 20*time.Millisecond)
			require.ErrorIs(t, u.ask(), volume.ErrPrecondition)
			u.request.Instant = time.Time{}
			require.ErrorIs(t, u.ask(), volume.ErrPrecondition, "a late request starts nothing")
		})
	}
}

func TestUploadWithoutADirectorLetsOthersHaveTheirTurn(t *testing.T) {
	t.Parallel()
	d := newFixture(t, sandbox.XFSDisk, func(c *store.Config) { c.Backups.Pause = 500 * time.Millisecond }).newDirector()
	want, stuck := d.contents(d.node, d.source.ID), d.begin(d.source)
	require.NoError(t, stuck.until(stuck.ask, stuck.waiting))
	other := d.begin(d.spread())
	require.NoError(t, other.until(other.step, other.complete))
	require.NoError(t, d.node.EndUpload(t.Context(), other.request.Attempt))
	stuck.finish().requireHolds(want)
}

// leaving has each way in which a volume can go from its node.
var leaving = map[string]func(f *fixture){
	"deleted": func(f *fixture) { require.NoError(f.t, f.node.Delete(f.t.Context(), f.source.ID)) },
	"moved": func(f *fixture) {
		to := kinds["remote"](f, f.source)
		f.edit(func(rec *storage.Record) error { return rec.Transition(volume.Leave, rec.Generation) })
		running := f.start(to, replication.Handover)
		running.Raise(replication.Pace{Final: true})
		f.requireFinished(running, to)
		_, err := f.peer.Activate(f.t.Context(), volume.ActivateRequest{Target: f.source.Ref(), Generation: 2})
		require.NoError(f.t, errors.Join(err, f.node.Discard(f.t.Context(), f.source.Ref())))
	},
	"failed over": func(f *fixture) { require.NoError(f.t, f.node.Quarantine(f.t.Context(), f.source.Ref())) },
}

func TestCopyThatEndsAfterItsVolumeHasGoneSavesNoMarks(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sandbox.XFSDisk)
	img, err := f.node.Find(f.source.ID)
	require.NoError(t, err)
	follow := func(place string) *changes.Cursor {
		cursor, err := f.node.Changes.Follow(img, changes.Consumer{Place: place, ID: f.source.ID})
		require.NoError(t, err)
		cursor.Save()
		return cursor
	}
	follow("interrupted").Park()
	first, second := follow("first"), follow("second")
	require.FileExists(t, f.marksPath())

	leaving["failed over"](f)
	first.Park()
	second.Drop()
	require.NoFileExists(t, f.marksPath())
}

func TestVolumeMayGoWhileItIsUploaded(t *testing.T) {
	t.Parallel()
	for how, leave := range leaving {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			onBothPools(t, func(t *testing.T, d *director) {
				t.Helper()
				want, u := d.contents(d.node, d.source.ID), d.begin(d.source)
				require.NoError(t, u.until(u.ask, u.waiting))
				require.Equal(t, d.reflinks(), u.fixed())
				leave(d.fixture)
				if u.fixed() {
					u.finish().requireHolds(want)
				} else {
					err := u.until(u.step, u.complete)
					require.ErrorIs(t, err, volume.ErrPrecondition)
					require.ErrorContains(t, err, "before the instant of its backup was fixed")
					require.ErrorIs(t, u.ask(), volume.ErrNotFound)
					d.requireNoHolds()
				}
				require.NoFileExists(t, d.marksPath())
			})
		})
	}
}

func TestBackupAfterAMoveIsAnIncrement(t *testing.T) {
	t.Parallel()
	onBothPools(t, func(t *testing.T, d *director) {
		t.Helper()
		d.backUp(d.source)
		leaving["moved"](d.fixture)
		require.NoFileExists(t, d.marksPath())
		d.swap()
		d.write(d.stage(d.source.ID), 5, 3000)
		require.Equal(t, volume.Bytes(2*block), d.backUp(d.source).requireCurrent().sent())
	})
}

func TestVolumeMayGrowWhileItIsUploaded(t *testing.T) {
	t.Parallel()
	onBothPools(t, func(t *testing.T, d *director) {
		t.Helper()
		require.NoError(t, d.stage(d.source.ID).Close())
		want, u := d.contents(d.node, d.source.ID), d.begin(d.source)
		require.NoError(t, u.until(u.ask, u.waiting))
		grown, err := d.node.Grow(t.Context(), d.source.ID, 2*imageSize)
		require.NoError(t, err)
		if d.write(d.stage(d.source.ID), int64(grown.Spec.Size)/block-1); !u.fixed() {
			want = d.contents(d.node, d.source.ID)
		}
		u.finish().requireHolds(want)
		d.backUp(d.source).requireCurrent()
	})
}

func TestStackAtItsLimitIsBegunAgain(t *testing.T) {
	t.Parallel()
	d := newFixture(t, sandbox.XFSDisk).newDirector()
	deep := volume.Stack{Size: imageSize, Layers: slices.Repeat([]volume.Layer{{ID: "gone-1", Packs: 1}}, layer.MaxLayers)}
	d.heads[d.source.ID] = deep
	require.Len(t, d.backUp(d.source).requireCurrent().progress.Members[0].Checkpoint.Layers, 1)
}

func TestUploadRefusesBadRequests(t *testing.T) {
	t.Parallel()
	d := newFixture(t, sandbox.Ext4Disk).newDirector()
	for name, spoil := range map[string]func(*volume.UploadRequest){
		"no name":    func(r *volume.UploadRequest) { r.Attempt = "" },
		"bad name":   func(r *volume.UploadRequest) { r.Attempt = "../x" },
		"no members": func(r *volume.UploadRequest) { r.Members = nil },
		"twice":      func(r *volume.UploadRequest) { r.Members = append(r.Members, r.Members[0]) },
		"no target":  func(r *volume.UploadRequest) { r.Access.Target = "" },
		"bad key":    func(r *volume.UploadRequest) { r.Members[0].Series.Key = "hunter2" },
	} {
		u := d.begin(d.source)
		spoil(&u.request)
		err := u.ask()
		require.ErrorIs(t, err, volume.ErrInvalid, name)
		require.NotContains(t, err.Error(), "hunter2")
	}
	require.ErrorIs(t, d.begin(describe("unknown")).ask(), volume.ErrNotFound)
	d.requireNoHolds()
}

func TestNodeTestsATarget(t *testing.T) {
	t.Parallel()
	d := newFixture(t, sandbox.Ext4Disk).newDirector()
	require.NoError(t, object.Probe(t.Context(), d.bucket, func(grants []volume.Grant) error {
		return d.node.TestTarget(t.Context(), volume.BucketAccess{Target: d.name, Grants: grants})
	}))
}
