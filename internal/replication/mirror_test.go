package replication_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/linux/filesystem"
	"github.com/satchel-csi/satchel/internal/storage/changes"
	"github.com/satchel-csi/satchel/internal/storage/store"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
)

// link is the network from one store to another.
type link struct {
	// carried counts the bytes towards the receiver, and open the connections.
	carried, open atomic.Int64
	// budget, unless it is zero, is the value of carried at which the link fails.
	budget atomic.Int64
	// perMiB is how long the link takes for that much, in nanoseconds.
	perMiB atomic.Int64
}

type linked struct {
	io.ReadWriteCloser
	*link
	closed atomic.Bool
}

func (c *linked) Write(data []byte) (int, error) {
	time.Sleep(time.Duration(c.perMiB.Load() * int64(len(data)) >> 20))
	if carried, budget := c.carried.Add(int64(len(data))), c.budget.Load(); budget != 0 && carried >= budget {
		if fits := int64(len(data)) - (carried - budget); fits > 0 {
			_, _ = c.ReadWriteCloser.Write(data[:fits])
		}
		return 0, c.Close()
	}
	return c.ReadWriteCloser.Write(data)
}

func (c *linked) Close() error {
	if !c.closed.Swap(true) {
		c.open.Add(-1)
		c.ReadWriteCloser.Close()
	}
	return io.ErrClosedPipe
}

// mirrored is a fixture whose volumes have standbys on its peer.
type mirrored struct {
	*fixture
	link
	set []volume.ID
}

func newMirrored(t *testing.T, disk sandbox.DiskFormat, options ...func(*store.Config)) *mirrored {
	t.Helper()
	m := &mirrored{}
	overLink := func(config *store.Config) {
		dial := config.Dial
		config.Dial = func(ctx context.Context, node volume.NodeName, address string) (io.ReadWriteCloser, error) {
			conn, err := dial(ctx, node, address)
			m.link.open.Add(1)
			return &linked{ReadWriteCloser: conn, link: &m.link}, err
		}
	}
	m.fixture = newFixture(t, disk, append(options, overLink)...)
	return m
}

// protect does what the controller does.
func (m *mirrored) protect(epoch volume.Epoch, set ...volume.ID) {
	m.set = set
	keep := volume.KeepRequest{From: m.node.Node(), Epoch: epoch}
	protect := volume.ProtectRequest{To: m.peer.Node(), Epoch: epoch}
	for _, id := range set {
		img, err := m.node.Get(id)
		require.NoError(m.t, err)
		keep.Members = append(keep.Members, img)
		protect.Members = append(protect.Members, volume.Protected{Source: img.Ref(), Pool: img.Spec.Pool})
	}
	require.NoError(m.t, m.peer.KeepStandby(m.t.Context(), keep))
	require.NoError(m.t, m.node.Protect(m.t.Context(), protect))
}

func (m *mirrored) awaitProtection(what string, accept func(volume.Protection) bool) {
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		all, accepted := m.node.StandbyReport().Protected, 0
		for _, p := range all {
			if accept(p) {
				accepted++
			}
		}
		if accepted == len(m.set) {
			return
		}
		require.True(m.t, time.Now().Before(deadline), "the standbys are not %s: %+v", what, all)
	}
}

// awaitInStep waits for an instant that is later than the call.
func (m *mirrored) awaitInStep() {
	since := time.Now()
	m.awaitProtection("in step", func(p volume.Protection) bool {
		return p.Phase == volume.StandbyFollowing && p.Lag < time.Since(since)
	})
}

// awaitIdle waits until the owner has nothing left to send or to compare, and has hung up.
func (m *mirrored) awaitIdle() {
	m.awaitProtection("idle", func(p volume.Protection) bool {
		return p.Phase == volume.StandbyFollowing && p.Lag == 0 && !p.Scrubbed.IsZero() && m.link.open.Load() == 0
	})
}

// promote fails the set over to the peer, and returns what its images then hold.
func (m *mirrored) promote() (images [][]byte) {
	request := volume.PromoteRequest{Epoch: 1}
	for _, id := range m.set {
		request.Members = append(request.Members, volume.Ref{ID: id, Pool: volume.DefaultPool, Generation: 1})
	}
	require.NoError(m.t, m.peer.StopVouching(m.t.Context(), request))
	_, err := m.peer.Promote(m.t.Context(), request)
	require.NoError(m.t, err)
	for _, id := range m.set {
		images = append(images, m.contents(m.peer, id))
	}
	return images
}

func (m *mirrored) requirePromotedEqual() {
	require.True(m.t, bytes.Equal(m.contents(m.node, m.set[0]), m.promote()[0]), "the standby differs from its volume")
}

// traffic returns what work and the rounds after it have sent.
func (m *mirrored) traffic(work func()) volume.Bytes {
	before := m.carried.Load()
	work()
	m.awaitIdle()
	return volume.Bytes(m.carried.Load() - before)
}

func idsOf(images []volume.Image) (ids []volume.ID) {
	for _, img := range images {
		ids = append(ids, img.ID)
	}
	return ids
}

func TestStandbysShowOneInstantWhereverTheLinkIsCut(t *testing.T) {
	for i, cutAfter := range []volume.Bytes{1, 40 * volume.KiB, 300 * volume.KiB, 2 * volume.MiB} {
		disk := []sandbox.DiskFormat{sandbox.Ext4Disk, sandbox.XFSDisk}[i%2]
		t.Run(fmt.Sprintf("after %s on %s", cutAfter, disk), func(t *testing.T) {
			m := newMirrored(t, disk)
			c, sources := m.startChain(1 + i%3)
			m.protect(1, idsOf(sources)...)
			least := c.awaitSteps(t, 200)
			m.awaitInStep()

			m.budget.Store(m.carried.Load() + int64(cutAfter))
			m.awaitProtection("failing", func(p volume.Protection) bool { return p.Phase == volume.StandbyFailing })
			c.awaitSteps(t, 200) // the workload does not notice
			c.requireInstant(t, m.promote(), least)
			m.requireFallbacks(none)
		})
	}
}

// An owner's power cut looks like a cut link to its standby, and voids the owner's marks.
func TestSetIsWholeAfterAPowerCutAtEachStepOfARound(t *testing.T) {
	framework.Slow(t)
	t.Parallel()
	m := newMirrored(t, sandbox.Ext4Disk)
	set := []volume.ID{m.source.ID, m.create(describe("log")).ID}
	devices := []*os.File{m.stage(set[0]), m.stage(set[1])}
	m.protect(1, set...)
	both := func(s *store.Store) []byte { return append(m.contents(s, set[0]), m.contents(s, set[1])...) }

	// Each turn cuts further into the same work, until all of it gets through.
	for cutAfter, through := int64(1), false; !through; cutAfter += 1100 {
		m.awaitIdle()
		before := both(m.node)
		m.restart(func() {
			m.write(devices[0], 1, 2000)
			m.write(devices[1], 3)
			m.budget.Store(m.carried.Load() + cutAfter)
		})
		m.awaitProtection("through or failing", func(p volume.Protection) bool { return p.Phase != volume.StandbyFilling })
		through = m.node.StandbyReport().Protected[0].Phase == volume.StandbyFollowing

		m.restart(func() {
			m.restartPeer()
			require.Equal(t, !through, bytes.Equal(before, both(m.peer)), "after %d bytes", cutAfter)
			require.NotZero(t, m.peer.Kept()[0].Instant)
			require.NoError(t, os.Remove(m.marksPath()))
			m.budget.Store(0)
		})
		m.awaitIdle()
		require.True(t, bytes.Equal(both(m.node), both(m.peer)), "the standbys have not recovered from a cut after %d bytes", cutAfter)
	}
}

func TestMirrorEndsWithTheQuarantineOfItsSource(t *testing.T) {
	t.Parallel()
	m := newMirrored(t, sandbox.Ext4Disk)
	m.budget.Store(1)
	m.protect(1, m.source.ID)
	m.awaitProtection("failing", func(p volume.Protection) bool { return p.Phase == volume.StandbyFailing })

	require.NoError(t, m.node.Quarantine(t.Context(), m.source.Ref()))
	require.False(t, m.node.Copies.DescribeMirror(&volume.Protection{Ref: m.source.Ref()}), "it waits to try again")
}

func TestPromotedFilesystemsHaveTheirFiles(t *testing.T) {
	for name, change := range map[string]func(*volume.Spec){
		"XFS":       func(spec *volume.Spec) { spec.Format = volume.XFS },
		"thick":     func(spec *volume.Spec) { spec.Provisioning = volume.Thick },
		"encrypted": func(spec *volume.Spec) { spec.Encrypted = true },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m, source := newMirrored(t, sandbox.BtrfsDisk), describe(name)
			source.Spec.Format = volume.Ext4
			if change(&source.Spec); source.Spec.Encrypted && !filesystem.CanEncrypt() {
				framework.Needs(t, errors.New("this kernel lacks fscrypt"))
			}
			source.Spec = source.Spec.SizedFor(imageSize)
			access := volume.Access{Format: source.Spec.Format, Passphrases: volume.Passphrases{Current: "open sesame"}}
			m.protect(1, m.create(source).ID)
			m.awaitIdle() // the format and the key come after the first instant
			require.NoError(t, m.node.Stage(t.Context(), source.ID, m.staging(source.ID), access))
			file, err := os.OpenFile(filepath.Join(m.staging(source.ID), "file"), os.O_WRONLY|os.O_CREATE|os.O_SYNC, 0o600)
			require.NoError(t, err)
			_, err = file.WriteString("synced")
			require.NoError(t, errors.Join(err, file.Close()))
			m.awaitInStep()
			m.promote()
			require.NoError(t, m.node.Unstage(t.Context(), source.ID, m.staging(source.ID)))

			require.NoError(t, m.peer.Stage(t.Context(), source.ID, m.staging("promoted"), access))
			data, err := os.ReadFile(filepath.Join(m.staging("promoted"), "file"))
			require.NoError(t, err)
			require.Equal(t, "synced", string(data))
		})
	}
}

func TestStandbyBehindASlowLinkStillGetsInstants(t *testing.T) {
	m := newMirrored(t, sandbox.Ext4Disk)
	// The chain rewrites more than an instant may keep in memory, and does so faster than the link can follow.
	const width = int64(volume.MiB)
	img := describe("large")
	img.Spec = img.Spec.SizedFor(48 * volume.MiB)
	c := &chain{blocks: int64(img.Spec.Size) / width, width: width, files: []*os.File{m.stage(m.create(img).ID)}}
	m.protect(1, img.ID)
	m.awaitIdle()
	m.perMiB.Store(int64(15 * time.Millisecond))
	c.start(t)
	least := c.awaitSteps(t, 200)
	m.awaitInStep()
	c.requireInstant(t, m.promote(), least)
}

func TestFilesystemHasAStandbyWithoutTheTracker(t *testing.T) {
	framework.Slow(t)
	m := newMirrored(t, sandbox.Ext4Disk, hashesOnly)
	c, access, source := &chain{blocks: 256}, volume.Access{Format: volume.Ext4}, describe("filesystem")
	source.Spec = volume.DefaultSpec(volume.Ext4).SizedFor(32 * volume.MiB)
	source.Spec.Standby.Interval = shortInterval
	m.protect(1, m.create(source).ID)
	require.NoError(t, m.node.Stage(t.Context(), source.ID, m.staging(source.ID), access))
	file, err := os.OpenFile(filepath.Join(m.staging(source.ID), "chain"), os.O_RDWR|os.O_CREATE|unix.O_DIRECT|unix.O_SYNC, 0o600)
	require.NoError(t, err)
	t.Cleanup(func() { file.Close() })
	require.NoError(t, file.Truncate(c.blocks*block))
	c.files = append(c.files, file)
	stop := c.start(t)
	least := c.awaitSteps(t, 50)
	m.awaitInStep()
	m.promote()
	stop()

	elsewhere := m.staging("promoted")
	require.NoError(t, m.peer.Stage(t.Context(), source.ID, elsewhere, access))
	data, err := os.ReadFile(filepath.Join(elsewhere, "chain"))
	require.NoError(t, err)
	c.requireInstant(t, [][]byte{data}, least)
}

func TestFreezeThatRunsOutLosesNoBlock(t *testing.T) {
	m := newMirrored(t, sandbox.Ext4Disk)
	dev := m.stage(m.source.ID)
	m.protect(1, m.source.ID)
	m.awaitIdle()
	m.node.Copies.StopMirror(m.source.ID)
	m.write(dev, 1, 2, 700)

	source, err := m.node.Find(m.source.ID)
	require.NoError(t, err)
	require.NoError(t, m.node.Copies.SpoolInVain(t.Context(), source, m.node.Standby(source.Ref(), *source.Pairing)))
	m.protect(1, m.source.ID)
	m.awaitIdle()
	m.requirePromotedEqual()
}

func TestStandbyCostsWhatChangedAcrossRestartsAndGrowth(t *testing.T) {
	t.Parallel()
	const overhead = 8 * volume.KiB
	m := newMirrored(t, sandbox.Ext4Disk)
	dev := m.stage(m.source.ID)
	m.protect(1, m.source.ID)
	m.awaitIdle()

	require.Zero(t, m.traffic(func() { time.Sleep(3 * shortInterval) }), "an idle volume caused traffic")
	require.Less(t, m.traffic(func() { m.write(dev, 1, 900, 3000) }), 4*block+overhead)
	require.Less(t, m.traffic(func() { m.restart(func() { m.write(dev, 7) }) }), 2*block+overhead)
	require.Less(t, m.traffic(func() {
		m.restartPeer()
		m.write(dev, 8)
	}), 2*block+overhead)

	grown, err := m.node.Grow(t.Context(), m.source.ID, 2*imageSize)
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		img, err := m.peer.Get(m.source.ID)
		return err == nil && img.Spec.Size == grown.Spec.Size
	}, patience, 10*time.Millisecond)
	m.requireFallbacks(none)
	m.requirePromotedEqual()
}

func TestScrubRepairsAStandbyThatHasRotted(t *testing.T) {
	t.Parallel()
	m := newMirrored(t, sandbox.XFSDisk, func(config *store.Config) { config.ScrubEvery = time.Second })
	m.stage(m.source.ID)
	m.protect(1, m.source.ID)
	m.awaitProtection("scrubbed", func(p volume.Protection) bool { return !p.Scrubbed.IsZero() })

	m.scribble(m.peer, m.source.ID, volume.MiB, block)
	require.Eventually(t, func() bool {
		return bytes.Equal(m.contents(m.node, m.source.ID), m.contents(m.peer, m.source.ID))
	}, patience, 20*time.Millisecond)
	m.requireFallbacks(map[changes.Doubt]uint64{changes.Disproved: 1})
}

func TestRemovedStandbyLeavesNoTracking(t *testing.T) {
	t.Parallel()
	m := newMirrored(t, sandbox.Ext4Disk)
	m.stage(m.source.ID)
	m.protect(2, m.source.ID)
	m.awaitIdle()

	removal := volume.ProtectRequest{Members: []volume.Protected{{Source: m.source.Ref()}}, Epoch: 1}
	require.ErrorIs(t, m.node.Protect(t.Context(), removal), volume.ErrStale)
	removal.Epoch = 3
	require.NoError(t, m.node.Protect(t.Context(), removal))
	require.Empty(t, m.node.StandbyReport().Protected)
	require.NoDirExists(t, m.config.PinDir)
	require.NoFileExists(t, m.marksPath())
}

// send asks for the move of the whole set to its standbys, until each volume's is in a phase.
func (m *mirrored) send(final bool, phase volume.SendPhase) {
	for deadline, there := time.Now().Add(patience), 0; there < len(m.set); time.Sleep(10 * time.Millisecond) {
		there = 0
		for _, id := range m.set {
			img, err := m.node.Get(id)
			require.NoError(m.t, err)
			offer, err := m.node.Offer(img.Ref())
			require.NoError(m.t, err)
			require.NoError(m.t, m.peer.Receive(m.t.Context(), offer))
			progress, err := m.node.Send(m.t.Context(), volume.SendRequest{Source: id, Target: img.Ref(), To: m.peer.Node(), Final: final})
			require.NoError(m.t, err)
			if progress.Phase == phase {
				there++
			}
			require.True(m.t, time.Now().Before(deadline), "the move stays at %+v", progress)
		}
	}
}

func TestHandoversSendOnlyTheLastChangesAndSwapTheRoles(t *testing.T) {
	t.Parallel()
	m := newMirrored(t, sandbox.Ext4Disk)
	set := []volume.ID{m.source.ID, m.create(describe("log")).ID}
	m.protect(1, set...)
	m.awaitIdle()

	for epoch := volume.Epoch(2); epoch <= 4; epoch++ {
		dev := m.stage(m.source.ID)
		before := m.carried.Load()
		m.send(false, volume.SendCaughtUp)
		m.write(dev, int64(epoch), 2000)
		m.unstage(dev)
		m.send(true, volume.SendComplete)
		want := m.contents(m.node, m.source.ID)
		for _, id := range set {
			img, err := m.node.Get(id)
			require.NoError(t, err)
			require.NoError(t, m.peer.CheckArrived(img.Ref()))
			_, err = m.peer.Activate(t.Context(), volume.ActivateRequest{Target: img.Ref(), Generation: img.Generation + 1})
			require.NoError(t, err)
		}
		require.True(t, bytes.Equal(want, m.contents(m.peer, m.source.ID)), "the last writes were lost")

		m.swap()
		m.protect(epoch, set...)
		m.awaitIdle()
		require.Less(t, m.carried.Load()-before, int64(32*volume.KiB))
		m.requireFallbacks(none)
	}
	require.True(t, bytes.Equal(m.contents(m.node, m.source.ID), m.contents(m.peer, m.source.ID)))
}

func TestStandbyGoesOnAfterAHandoverHasAborted(t *testing.T) {
	t.Parallel()
	m := newMirrored(t, sandbox.XFSDisk)
	m.protect(1, m.source.ID)
	m.send(true, volume.SendComplete)

	next := m.source.Ref()
	next.Generation++
	require.NoError(t, m.node.Unseal(t.Context(), next))
	require.Less(t, m.traffic(func() {
		m.protect(1, m.source.ID)
		m.write(m.stage(m.source.ID), 5)
	}), 32*volume.KiB)
	require.Error(t, m.peer.CheckArrived(m.source.Ref()), "the aborted move could still commit")
	require.True(t, bytes.Equal(m.contents(m.node, m.source.ID), m.contents(m.peer, m.source.ID)))
}
