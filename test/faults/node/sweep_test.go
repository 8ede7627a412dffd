package faults

import (
	"flag"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/satchel-csi/satchel/internal/volume"
)

var everyStep = flag.Bool("every-step", false, "make TestEveryStepMayFailOrCrash leave out nothing")

// thinned counts only the first read and the first write of a file between two other steps.
// Of the steps that track changes, which every round repeats, it counts only the first of each kind.
func thinned(p plan) plan {
	if *everyStep {
		return p
	}
	applies, seen, tracked := p.applies, map[step]bool{}, map[step]bool{}
	p.applies = func(s step) bool {
		if s.tracksChanges() {
			first := !tracked[s]
			tracked[s] = true
			return first && applies(s)
		}
		if s.action != reads && s.action != writes {
			clear(seen)
		}
		first := !seen[s]
		seen[s] = true
		return first && applies(s)
	}
	return p
}

// scenario prepares what all trials share, and returns the way to prepare one trial.
type scenario func(*world) func() operation

// running returns a mounted volume that holds data.
func (w *world) running(home *node, format volume.Format, options ...option) *image {
	img := w.do(w.mount(w.do(w.create(w.describe(home, format, options...)))))
	w.write(img)
	return img
}

func (w *world) idle(home *node, format volume.Format, options ...option) *image {
	return w.do(w.unmount(w.running(home, format, options...)))
}

func creating(disk func(*world) *node, options ...option) scenario {
	return func(w *world) func() operation {
		return func() operation { return w.create(w.describe(disk(w), volume.Block, options...)) }
	}
}

func formatting(disk func(*world) *node, format volume.Format, options ...option) scenario {
	return func(w *world) func() operation {
		return func() operation { return w.mount(w.do(w.create(w.describe(disk(w), format, options...)))) }
	}
}

// copying copies a volume that is in use, and has changed since the last trial.
func copying(disk func(*world) *node, copyOf func(*world, *image) operation) scenario {
	return func(w *world) func() operation {
		source := w.running(disk(w), volume.Ext4)
		return func() operation {
			w.write(source)
			return copyOf(w, source)
		}
	}
}

// onIdle gives each trial a volume that holds data.
func onIdle(disk func(*world) *node, format volume.Format, op func(*world, *image) operation, options ...option) scenario {
	return func(w *world) func() operation {
		template := w.idle(disk(w), format, options...)
		return func() operation { return op(w, w.do(w.clone(template))) }
	}
}

func onMounted(disk func(*world) *node, format volume.Format, op func(*world, *image) operation, options ...option) scenario {
	return onIdle(disk, format, func(w *world, img *image) operation { return op(w, w.do(w.mount(img))) }, options...)
}

func ext4Pool(w *world) *node { return w.ext4 }
func xfsPool(w *world) *node  { return w.xfs }

func growing(w *world, img *image) operation    { return w.grow(img, 8*volume.MiB) }
func committing(w *world, img *image) operation { return w.move(img, commit) }
func aborting(w *world, img *image) operation   { return w.move(img, abort) }

func mountingGrown(w *world, img *image) operation { return w.mount(w.do(growing(w, img))) }

func restoring(w *world) func() operation {
	snapshot := w.do(w.snapshot(w.idle(w.xfs, volume.Block, thick)))
	return func() operation { return w.clone(snapshot) }
}

type namedScenario struct {
	name     string
	scenario scenario
}

// furtherScenarios run only with -every-step, and with eBPF.
var furtherScenarios = []namedScenario{
	{"format thick and encrypted", formatting(ext4Pool, volume.Ext4, thick, encrypted)},
	{"group snapshot while written", grouping},
	{"clone by reflink", copying(xfsPool, (*world).clone)},
	{"snapshot of a block volume while written", onMounted(ext4Pool, volume.Block, whileWritten((*world).snapshot))},
	{"clone to another node while written", copying(ext4Pool, whileWritten((*world).cloneAcross))},
}

var scenarios = []namedScenario{
	{"create", creating(ext4Pool)},
	{"create thick", creating(xfsPool, thick)},
	{"format ext4", formatting(xfsPool, volume.Ext4)},
	{"format XFS", formatting(ext4Pool, volume.XFS)},
	{"format thick", formatting(ext4Pool, volume.Ext4, thick)},
	{"repair", onIdle(xfsPool, volume.Ext4, (*world).repair)},
	{"mount block", onIdle(ext4Pool, volume.Block, (*world).mount, thick)},
	{"unmount block", onMounted(xfsPool, volume.Block, (*world).unmount)},
	{"unmount", onMounted(xfsPool, volume.Ext4, (*world).unmount)},
	{"snapshot by reflink while written", copying(xfsPool, whileWritten((*world).snapshot))},
	{"snapshot by copy while written", copying(ext4Pool, whileWritten((*world).snapshot))},
	{"clone by hashes, with a freeze", freezing((*world).clone)},
	{"clone to another node", copying(xfsPool, (*world).cloneAcross)},
	{"restore thick", restoring},
	{"grow thick block", onMounted(ext4Pool, volume.Block, growing, thick)},
	{"grow ext4", onMounted(xfsPool, volume.Ext4, growing)},
	{"grow XFS", onMounted(xfsPool, volume.XFS, growing)},
	{"grow XFS as it is mounted", onIdle(xfsPool, volume.XFS, mountingGrown)},
	{"delete", onIdle(xfsPool, volume.Block, (*world).remove)},
	{"move block", onMounted(xfsPool, volume.Block, committing)},
	{"move while written", onMounted(ext4Pool, volume.Ext4, whileWritten(committing))},
	{"move and abort", onIdle(ext4Pool, volume.Block, aborting, thick)},
}

// only plans a fault at the nth of the steps that are picked.
func (f fault) only(pick func(step) bool) func(nth int) plan {
	return func(nth int) plan { return plan{f, nth, pick} }
}

// sweep runs a scenario with a fault at its first step, then at its second, and so on. It returns their number.
func (w *world) sweep(s scenario, at func(nth int) plan) (steps int) {
	for prepare := s(w); w.trial(prepare, at(steps+1)) != nil; {
		steps++
	}
	w.requireNothingLeft()
	return steps
}

// trial runs an operation with one fault, checks its outcome, and clears it away.
func (w *world) trial(prepare func() operation, p plan) *step {
	shared := slices.Clone(w.images)
	hit := w.endure(prepare(), p)
	for _, img := range slices.Clone(w.images) {
		if !slices.Contains(shared, img) {
			w.retire(img)
		}
	}
	return hit
}

func TestEveryStepMayFailOrCrash(t *testing.T) {
	t.Parallel()
	chosen := scenarios
	if *everyStep && !*hashesOnly {
		chosen = slices.Concat(scenarios, furtherScenarios)
	}
	for _, s := range chosen {
		for _, f := range []fault{kill, ioError, noSpace} {
			t.Run(s.name+"/"+string(f), func(t *testing.T) {
				t.Parallel()
				steps := newWorld(t, 1).sweep(s.scenario, func(nth int) plan { return thinned(f.at(nth)) })
				require.True(t, steps > 0 || f == noSpace, "the operation has no steps")
				t.Logf("%d steps", steps)
			})
		}
	}
}

func handingOver(decided decision) func(*world, *image) operation {
	return func(w *world, img *image) operation {
		w.do(w.protect(img))
		w.do(w.catchUp(img))
		return w.move(img, decided)
	}
}

// The sample of every step has only the first use of an attribute, and no handover.
func TestEveryUseOfAnAttributeMayFail(t *testing.T) {
	t.Parallel()
	for _, s := range []namedScenario{
		{"clone", onIdle(ext4Pool, volume.Block, (*world).clone)},
		{"move", onIdle(xfsPool, volume.Block, committing)},
		{"hand over", onIdle(xfsPool, volume.Block, handingOver(commit), protectable)},
		{"hand over and abort", onIdle(ext4Pool, volume.Block, handingOver(abort), protectable)},
	} {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			steps := newWorld(t, 1).sweep(s.scenario, ioError.only(step.onAttribute))
			require.Positive(t, steps)
			t.Logf("%d steps", steps)
		})
	}
}

func TestFormatThatIsRepeatedAfterAFailedRecordMayCrash(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	op := formatting(ext4Pool, volume.Ext4)(w)()
	// The disk now says "formatted", and the node does not know.
	w.injector.arm(plan{ioError, 1, func(s step) bool { return s.action == syncs && strings.HasSuffix(s.path, "/images") }})
	require.Error(t, w.try(op))
	require.NotNil(t, w.endure(op, plan{kill, 1, func(s step) bool { return s.program != "" }}))
	w.requireNothingLeft()
}

func TestBatchOfWritesIsAStepOnItsFile(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	// A filesystem's metadata is scattered.
	prepare := copying(ext4Pool, (*world).snapshot)(w)
	hit := w.trial(prepare, plan{ioError, 1, func(s step) bool { return s.batched && s.action == writes }})
	require.NotNil(t, hit)
	require.True(t, hit.inPool(), "%s", hit)
	w.requireNothingLeft()
}

func TestSnapshotThatIsWrittenOverItsReflinkIsPromisedJustWhatItHolds(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	prepare := copying(xfsPool, whileWritten((*world).snapshot))(w)
	// Timing decides whether a round follows the reflink.
	for range 10 {
		op := prepare()
		w.endure(op, plan{})
		w.do(w.remove(op.subject))
	}
}

// A standby's growth is not repeated after a crash, since the restarted node finds the file at its new size.
func TestStandbyMayCrashBeforeItsGrowthIsSynced(t *testing.T) {
	t.Parallel()
	movingBackGrown := func(w *world, img *image) operation {
		w.do(handingOver(commit)(w, img))
		return w.move(w.do(growing(w, img)), commit)
	}
	syncsImage := func(s step) bool { return s.action == syncs && strings.HasSuffix(s.path, ".img") }
	require.Positive(t, newWorld(t, 1).sweep(onIdle(xfsPool, volume.Block, movingBackGrown, protectable), kill.only(syncsImage)))
}

// e2fsck ignores some of the errors that it meets as it replays a journal, and then finds what looks like damage.
func TestFailedWriteOfAJournalReplayIsNotCalledDamage(t *testing.T) {
	t.Parallel()
	repairingClone := func(w *world, source *image) operation { return w.repair(w.do(w.clone(source))) }
	byE2fsck := func(s step) bool { return s.program == "e2fsck" && (s.action == writes || s.action == syncs) }
	require.Positive(t, newWorld(t, 1).sweep(copying(xfsPool, repairingClone), ioError.only(byE2fsck)))
}
