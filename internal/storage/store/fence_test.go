package store_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/satchel-csi/satchel/internal/demo/commitlog"
	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/lease"
	"github.com/satchel-csi/satchel/internal/linux/filesystem"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/storage/device"
	"github.com/satchel-csi/satchel/internal/storage/mount"
	"github.com/satchel-csi/satchel/internal/storage/store"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
)

// shortTerm is for tests that wait for a lease to end. A lease that ends by accident only delays them.
const shortTerm = time.Second

// leased is a volume that needs a lease, on a node whose witnesses the test controls.
type leased struct {
	*node
	t  *testing.T
	id volume.ID
	// A witness that has no answer here hangs.
	standby  atomic.Pointer[lease.Answer]
	resource atomic.Pointer[lease.Resource]
	reads    atomic.Int64
}

func newLeased(t *testing.T, term time.Duration, options ...func(*volume.Spec)) *leased {
	t.Helper()
	framework.Require(t, "mkfs.xfs")
	l := &leased{node: newFixture(t).node("a", sandbox.Ext4Disk), t: t}
	l.config.Witnesses = store.Witnesses{
		AskStandby: func(ctx context.Context, _ volume.NodeName, _ string, _ []lease.Request) ([]lease.Answer, error) {
			answer, err := answerOrHang(ctx, l.standby.Load())
			return []lease.Answer{answer}, err
		},
		ReadResource: func(ctx context.Context, _ volume.ID) (lease.Resource, error) {
			l.reads.Add(1)
			return answerOrHang(ctx, l.resource.Load())
		},
	}
	l.restart()
	l.id = l.create("data", options...)
	l.standby.Store(new(lease.Granted))
	l.pairWith(1, term)
	return l
}

func answerOrHang[T any](ctx context.Context, answer *T) (none T, err error) {
	if answer != nil {
		return *answer, nil
	}
	<-ctx.Done()
	return none, ctx.Err()
}

func onBothFilesystems(t *testing.T, test func(*testing.T, *leased)) {
	t.Helper()
	for name, format := range map[string]func(*volume.Spec){"ext4": func(*volume.Spec) {}, "xfs": xfs} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newLeased(t, shortTerm, format))
		})
	}
}

func (l *leased) withRecord(use func(*storage.Record) error) {
	img, err := l.Find(l.id)
	require.NoError(l.t, err)
	require.NoError(l.t, l.Edit(l.t.Context(), img, use))
}

func (l *leased) pairWith(epoch volume.Epoch, term time.Duration) {
	pairing := &volume.Pairing{Epoch: epoch, Set: []volume.ID{l.id}, Node: "b", Pool: volume.DefaultPool, Address: "b", Term: term}
	l.withRecord(func(rec *storage.Record) error { return l.Leases.Record(rec, pairing) })
}

// work starts a writer, which a failed test does not leave blocked.
func (l *leased) work() workload {
	w := l.run(l.id)
	l.t.Cleanup(func() {
		l.Leases.Close()
		if top, err := os.Open(l.staging(l.id)); err == nil && l.attached() {
			assert.NoError(l.t, errors.Join(filesystem.Thaw(top), top.Close()))
		}
	})
	return w
}

func (l *leased) attached() bool {
	img, _ := l.Find(l.id)
	if img.Pool == nil {
		return false
	}
	found, err := device.Find(img, device.Query{Mounts: true})
	require.NoError(l.t, err)
	_, staged := found.ShownAt(l.staging(l.id))
	return staged
}

// frozen asks the kernel. The lock keeps the driver from mistaking the probe's own freeze for a fence.
func (l *leased) frozen() bool {
	img, err := l.Find(l.id)
	require.NoError(l.t, err)
	defer img.Pool.Files.LockFence(l.id).Unlock()
	top, err := os.Open(l.staging(l.id))
	require.NoError(l.t, err)
	defer top.Close()
	if err = filesystem.Freeze(top); errors.Is(err, filesystem.ErrFrozen) {
		return true
	}
	require.NoError(l.t, errors.Join(err, filesystem.Thaw(top)))
	return false
}

func (l *leased) until(what string, done func() bool) {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		require.True(l.t, time.Now().Before(deadline), what)
	}
}

// cutOff silences both witnesses, and waits until the volume is frozen for good.
func (l *leased) cutOff() {
	l.standby.Store(nil)
	l.resource.Store(nil)
	// Six rounds take longer than a term, so an answer from before the cut can no longer lift the fence.
	reads := l.reads.Load()
	l.until("the volume is not fenced", func() bool { return l.reads.Load() > reads+5 && l.Leases.Fenced(l.id) && l.frozen() })
}

func (l *leased) owner() *lease.Resource {
	return &lease.Resource{Node: "a", Pool: volume.DefaultPool, Generation: l.image(l.id).Generation}
}

func (l *leased) briefly() context.Context {
	ctx, cancel := context.WithTimeout(l.t.Context(), 300*time.Millisecond)
	l.t.Cleanup(cancel)
	return ctx
}

func TestEitherWitnessAloneLiftsTheFence(t *testing.T) {
	framework.Slow(t)
	onBothFilesystems(t, func(t *testing.T, l *leased) {
		t.Helper()
		w := l.work()
		l.cutOff()
		l.resource.Store(l.owner())
		w.commit()

		l.cutOff()
		l.standby.Store(new(lease.Granted))
		w.commit()

		l.cutOff()
		l.pairWith(2, 0)
		w.commit()
		l.until("the mark stays", func() bool {
			_, err := os.Stat(filepath.Join(filepath.Dir(l.file(l.id)), string(l.id)+".fence"))
			return errors.Is(err, os.ErrNotExist)
		})
		assert.False(t, l.Leases.Fenced(l.id))
	})
}

func TestNothingButALeaseLiftsTheFence(t *testing.T) {
	onBothFilesystems(t, func(t *testing.T, l *leased) {
		t.Helper()
		w := l.work()
		freezer := mount.Freezer{Limit: patience, Throttle: l.Throttle}
		// The fence comes while a copy holds the image's lock and has the volume frozen.
		l.withRecord(func(rec *storage.Record) error {
			return freezer.WhileFrozen(t.Context(), []*storage.Record{rec}, func(context.Context) error {
				l.cutOff()
				return nil
			})
		})
		inFlight := w.Acknowledged() + 1
		requireFenced := func(after string) {
			require.True(t, l.frozen(), after)
			require.LessOrEqual(t, w.Acknowledged(), inFlight, after)
		}
		requireFenced("a copy's thaw")

		l.withRecord(func(rec *storage.Record) error {
			return errors.Join(rec.Pool.Files.MarkFrozen(l.id), freezer.Flush(rec), rec.Pool.Files.MarkFrozen(l.id))
		})
		requireFenced("a flush")
		l.restart()
		require.True(t, l.Leases.Fenced(l.id))
		requireFenced("a restart")

		access, second := volume.Access{Format: l.image(l.id).Spec.Format}, l.target(l.id)+"-second"
		require.ErrorContains(t, l.Stage(l.briefly(), l.id, l.staging(l.id), access), "has no lease")
		require.ErrorIs(t, l.Publish(l.briefly(), l.id, l.staging(l.id), second, access), volume.ErrUnavailable)
		l.pairWith(1, shortTerm)
		requireFenced("a stage, a publish and a repeated pairing")

		l.standby.Store(new(lease.Granted))
		l.requireRecords(l.id, w.stop())
	})
}

func TestTheFenceReturnsAfterAForeignThaw(t *testing.T) {
	framework.Slow(t)
	l := newLeased(t, shortTerm)
	l.work()
	l.cutOff()
	top, err := os.Open(l.staging(l.id))
	require.NoError(t, err)
	require.NoError(t, errors.Join(filesystem.Thaw(top), top.Close()))
	l.until("the volume stays thawed", l.frozen)
}

func TestTheFenceIsDurableOnAFullDisk(t *testing.T) {
	framework.Slow(t)
	l := newLeased(t, shortTerm, thick)
	w := l.work()
	free := fillDisk(t, l.disk())
	l.cutOff()
	l.restart()
	require.True(t, l.Leases.Fenced(l.id))
	require.True(t, l.frozen())
	l.standby.Store(new(lease.Granted))
	w.commit()
	free()
}

func TestACopysFreezeThatACrashLeftWaitsForALease(t *testing.T) {
	l := newLeased(t, time.Minute)
	w := l.work()
	top, err := os.Open(l.staging(l.id))
	require.NoError(t, err)
	l.withRecord(func(rec *storage.Record) error {
		return errors.Join(rec.Pool.Files.MarkFrozen(l.id), filesystem.Freeze(top), top.Close())
	})
	l.standby.Store(new(lease.Refused))
	l.restart()
	require.True(t, l.frozen())
	l.standby.Store(new(lease.Granted))
	w.commit()
}

func TestARestartWithAWitnessNeitherFreezesNorFails(t *testing.T) {
	l := newLeased(t, time.Hour)
	w := l.work()
	l.restart()
	require.NoError(t, l.stage(l.id))
	require.False(t, l.Leases.Fenced(l.id))
	w.commit()
	assert.Zero(t, l.reads.Load(), "the API server was asked, though the standby answers")

	l.standby.Store(new(lease.Refused))
	l.resource.Store(l.owner())
	l.restart()
	l.requireRecords(l.id, w.stop())
}

func TestAReplacedCopyFailsItsBlockedWriter(t *testing.T) {
	framework.Slow(t)
	for name, depose := range map[string]func(*leased){
		"by the API server": func(l *leased) {
			l.resource.Store(&lease.Resource{Node: "b", Pool: volume.DefaultPool, Generation: l.image(l.id).Generation + 1})
		},
		"by the audit": func(l *leased) {
			require.ErrorIs(l.t, l.Quarantine(l.t.Context(), l.image(l.id).Ref()), volume.ErrBusy)
			l.restart()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onBothFilesystems(t, func(t *testing.T, l *leased) {
				t.Helper()
				w := l.work()
				l.cutOff()
				inFlight := w.Acknowledged() + 1
				depose(l)
				require.Error(t, w.Await(t.Context(), 2))
				require.Error(t, w.Stop())
				require.LessOrEqual(t, w.Acknowledged(), inFlight)
				require.ErrorIs(t, l.stage(l.id), volume.ErrPrecondition)
				l.unpublish(l.id)
				l.unstage(l.id)

				// An operator can still have all that the old pod was told is durable.
				ref := l.image(l.id).Ref()
				ref.Generation += 2
				require.NoError(t, l.SetGeneration(t.Context(), volume.GenerationRequest{Ref: ref, State: volume.Live}))
				l.pairWith(2, 0)
				l.mount(l.id)
				have, err := commitlog.Verify(l.log(l.id))
				require.NoError(t, err)
				assert.GreaterOrEqual(t, have, w.Acknowledged())
				assert.LessOrEqual(t, have, inFlight)
			})
		})
	}
}

func TestAFencedVolumeIsUnstagedWithNoLease(t *testing.T) {
	framework.Slow(t)
	test := func(t *testing.T, l *leased) {
		t.Helper()
		l.mount(l.id)
		unsynced := filepath.Join(l.target(l.id), "unsynced")
		require.NoError(t, os.WriteFile(unsynced, []byte("kept"), 0o600))
		l.cutOff()
		l.unpublish(l.id)
		require.True(t, l.frozen(), "the unpublish has thawed the volume")
		l.until("the volume stays staged", func() bool { return l.Unstage(t.Context(), l.id, l.staging(l.id)) == nil })

		l.standby.Store(new(lease.Granted))
		l.mount(l.id)
		data, err := os.ReadFile(unsynced)
		require.NoError(t, err)
		assert.Equal(t, "kept", string(data))
		require.NoError(t, os.WriteFile(unsynced, nil, 0o600))
	}
	onBothFilesystems(t, test)
	t.Run("encrypted", func(t *testing.T) {
		t.Parallel()
		l := newLeased(t, shortTerm, encrypted)
		if !l.Status().Fscrypt {
			t.Skip("the kernel has no fscrypt")
		}
		test(t, l)
	})
}

func TestAVolumeThatNeedsALeaseStillMoves(t *testing.T) {
	l := newLeased(t, time.Minute)
	to := l.fixture.node("c", sandbox.Ext4Disk)
	w := l.work()
	m := l.moveTo(to, l.id)
	m.final = true
	m.await(volume.SendReleasing)
	acknowledged := w.stop()
	m.complete()
	to.requireRecords(l.id, acknowledged)
}

func TestAStandbyStopsVouchingForGood(t *testing.T) {
	owner, keeper := newPair(t, sandbox.Ext4Disk)
	img := owner.image(owner.create("data"))
	keep := volume.KeepRequest{Members: []volume.Image{img}, From: "a", Epoch: 2, Term: time.Minute}
	require.NoError(t, keeper.KeepStandby(t.Context(), keep))
	request := lease.Request{Ref: img.Ref(), Epoch: 2, StandbyPool: img.Spec.Pool}
	ask := func() lease.Answer { return keeper.Vouch("a", []lease.Request{request})[0] }
	stop := func(epoch volume.Epoch) error {
		return keeper.StopVouching(t.Context(), volume.PromoteRequest{Members: []volume.Ref{img.Ref()}, Epoch: epoch})
	}
	require.ErrorIs(t, stop(1), volume.ErrStale)
	asked := time.Now()
	require.Equal(t, lease.Granted, ask())
	require.NoError(t, errors.Join(stop(2), stop(2)))
	require.Equal(t, lease.Refused, ask())
	assert.LessOrEqual(t, keeper.Witnessed(keeper.Kept()[0]).SinceGrant, time.Since(asked))

	restarted := time.Now()
	keeper.restart()
	assert.LessOrEqual(t, keeper.Witnessed(keeper.Kept()[0]).SinceGrant, time.Since(restarted))
	require.NoError(t, keeper.KeepStandby(t.Context(), keep))
	require.Equal(t, lease.Refused, ask())

	keep.Epoch++
	require.NoError(t, keeper.KeepStandby(t.Context(), keep))
	require.Equal(t, lease.Granted, ask(), "the failover was called off")
}
