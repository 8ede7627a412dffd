package store_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/linux/extent"
	"github.com/satchel-csi/satchel/internal/replication/transfer"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/storage/journal"
	"github.com/satchel-csi/satchel/internal/storage/pool"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
)

func TestKeptSetInTwoPoolsIsPromotedAtItsLastCommit(t *testing.T) {
	s := newHandFed(t, sandbox.XFSDisk, 2, encrypted)
	s.send(1)
	s.requireShown(time.Time{}, 1)

	key := &volume.WrappedKey{Salt: []byte("salt"), Passes: 1, MemoryKiB: 8, Lanes: 1, Sealed: []byte("sealed")}
	s.member(1).Contents = volume.Contents{SectorSize: volume.SectorSize, Formatted: true, Key: key}
	at := s.advance(2)
	s.send(3)
	s.requireShown(at, 2)

	// The rounds outlast a restart, and a commit needs no connection to the other member.
	s.reopen()
	require.Equal(t, s.bases[1], s.stream(1).Base())
	instant := s.instant()
	instant.At = instant.At.Add(-time.Hour)
	require.NoError(t, s.stream(1).Commit(instant))
	s.requireShown(instant.At, 3)
	assert.GreaterOrEqual(t, s.Kept()[0].Age, time.Hour, "an instant that was slow to send is old when it comes")

	s.send(4)
	s.closeSet()
	for i := range s.request.Members {
		s.member(i).Generation += 2 // moves that aborted, of which the standby has not heard
	}
	s.requirePromoted(instant.At, 3)
	assert.Equal(t, s.member(1).Contents, s.image(s.member(1).ID).Contents)
	s.reopen()
	s.requirePromoted(instant.At, 3)

	require.ErrorIs(t, s.keep(), volume.ErrStale)
	for _, member := range s.request.Members {
		require.NoError(t, s.Delete(t.Context(), member.ID))
	}
	assert.Empty(t, s.leftovers())
}

func TestKeptSetRefusesWhatDoesNotFit(t *testing.T) {
	s := newHandFed(t, sandbox.Ext4Disk, 2)
	s.closeSet()
	_, err := s.promote()
	require.ErrorContains(t, err, "not all volumes of its set")
	s.request.Epoch++
	require.NoError(t, s.keep())
	at := s.advance(1)
	s.send(2)

	_, err = s.dial("stranger", 0)
	require.ErrorIs(t, err, volume.ErrDenied)
	for name, spoil := range map[string]func(*transfer.Instant){
		"older epoch":      func(i *transfer.Instant) { i.Epoch-- },
		"later epoch":      func(i *transfer.Instant) { i.Epoch++ },
		"half the set":     func(i *transfer.Instant) { i.Members = i.Members[:1] },
		"one member twice": func(i *transfer.Instant) { i.Members[1] = i.Members[0] },
		"another base":     func(i *transfer.Instant) { i.Members[1].Base.Round-- },
		"older generation": func(i *transfer.Instant) { i.Members[1].Source.Generation-- },
		"another tenant":   func(i *transfer.Instant) { i.Members[1].Source.Spec.Tenant = "other" },
	} {
		instant := s.instant()
		spoil(&instant)
		require.Error(t, s.stream(0).Commit(instant), name)
		s.hangUp()
		s.requireShown(at, 1)
	}
	_, err = s.stream(1).Begin(s.bases[1].Next(), volume.Routine)
	require.NoError(t, err)
	require.ErrorContains(t, s.stream(0).Commit(s.instant()), "in a round")

	_, err = s.promote()
	require.ErrorContains(t, err, "still lets the volume")
	s.closeSet()
	for name, spoil := range map[string]func(*volume.PromoteRequest){
		"older epoch":      func(r *volume.PromoteRequest) { r.Epoch-- },
		"later epoch":      func(r *volume.PromoteRequest) { r.Epoch++ },
		"half the set":     func(r *volume.PromoteRequest) { r.Members = r.Members[:1] },
		"older generation": func(r *volume.PromoteRequest) { r.Members[1].Generation-- },
	} {
		request := s.promotion()
		spoil(&request)
		_, err = s.Promote(t.Context(), request)
		require.Error(t, err, name)
		s.requireShown(at, 1)
	}
	_, err = s.Create(t.Context(), *s.member(0))
	require.ErrorIs(t, err, volume.ErrConflict)
	require.ErrorContains(t, s.stage(s.member(0).ID), "a standby")
	require.ErrorIs(t, s.Discard(t.Context(), s.member(0).Ref()), volume.ErrPrecondition)
	s.requirePromoted(at, 1)
}

func TestKeepStandbyKeepsTheInstantWhileItIsValid(t *testing.T) {
	s := newHandFed(t, sandbox.Ext4Disk, 3)
	at := s.advance(1)
	s.closeSet()
	require.NoError(t, s.keep())
	assert.True(t, s.Kept()[0].Closed)
	require.NoError(t, s.round(0, filling(2, volume.MiB)), "a repeated request ends no transfer")
	s.request.Epoch++
	require.NoError(t, s.keep())
	assert.False(t, s.Kept()[0].Closed)

	late, third := s.request, s.request.Members[2]
	s.request.Members = slices.Clone(s.request.Members[:2])
	require.ErrorIs(t, s.keep(), volume.ErrStale, "another set in the same epoch")
	s.request.Epoch, s.request.From = s.request.Epoch+1, "heir"
	s.member(0).Generation++
	s.member(0).Spec.OnNodeLoss = volume.Failover
	require.NoError(t, s.keep())
	third.Generation++
	require.NoError(t, s.Discard(t.Context(), third.Ref()))
	s.requireShown(at, 1)
	assert.Equal(t, volume.Failover, s.image(s.member(0).ID).Spec.OnNodeLoss)

	require.ErrorIs(t, s.KeepStandby(t.Context(), late), volume.ErrStale)
	late.Members = late.Members[2:]
	require.ErrorIs(t, s.KeepStandby(t.Context(), late), volume.ErrStale)
	require.NoError(t, s.Discard(t.Context(), volume.Ref{ID: s.member(0).ID, Pool: volume.DefaultPool, Generation: 3}))
	s.requireShown(at, 1)

	// A new member leaves the set with no instant, until the next commit.
	s.hangUp()
	s.request.Epoch, s.request.Members = s.request.Epoch+1, append(s.request.Members, third)
	require.NoError(t, s.keep())
	for _, kept := range s.Kept() {
		assert.Zero(t, kept.Instant)
	}
	assert.Equal(t, s.bases[0], s.stream(0).Base())
	s.requireShown(s.advance(3), 3)
}

func TestHalfPromotedSetIsNeverFedAgain(t *testing.T) {
	s := newHandFed(t, sandbox.Ext4Disk, 2)
	at := s.advance(1)
	s.send(2)
	s.closeSet()
	// A folder in the place of its temporary file keeps the second record from being written.
	obstacle := s.part(1, ".json.tmp")
	require.NoError(t, os.MkdirAll(filepath.Join(obstacle, "full"), 0o700))
	_, err := s.promote()
	require.Error(t, err)
	require.NoError(t, os.RemoveAll(obstacle))
	s.reopen()
	require.Equal(t, volume.Live, s.image(s.member(0).ID).State)

	_, err = s.dial(s.request.From, 1)
	require.ErrorIs(t, err, volume.ErrPrecondition)
	rest := volume.KeepRequest{Members: s.request.Members[1:], From: s.request.From, Epoch: s.request.Epoch + 1}
	require.ErrorIs(t, s.KeepStandby(t.Context(), rest), volume.ErrConflict)
	assert.True(t, at.Equal(s.Kept()[0].Instant))
	s.requirePromoted(at, 1)
}

func TestFullPoolRefusesARoundAndKeepsTheInstant(t *testing.T) {
	s := newHandFed(t, sandbox.Ext4Disk, 1)
	at := s.advance(1)
	room := func() volume.Bytes { return s.Status().Pools[0].Room }
	before := room()
	require.NoError(t, s.round(0, filling(2, 24*volume.MiB)))
	s.reopen()
	assert.InDelta(t, int64(before-24*volume.MiB), int64(room()), float64(volume.MiB), "the ledger counts the journal")

	filler := s.create("filler", block, func(spec *volume.Spec) { spec.Size = room() - 8*volume.MiB })
	require.ErrorIs(t, s.round(0, filling(3, 48*volume.MiB)), volume.ErrNoRoom)
	s.hangUp()
	s.requireShown(at, 1)

	require.NoError(t, s.Delete(t.Context(), filler))
	require.NoError(t, s.round(0, filling(3, 48*volume.MiB)))
	require.NoError(t, s.stream(0).Commit(s.instant()))
	s.requireStart(s.member(0).ID, 3, 48*volume.MiB)
	s.hangUp()
	require.Eventually(t, func() bool { return room() > before-volume.MiB }, patience, 10*time.Millisecond, "an idle standby gives the room back")
}

// failApply commits 32 MiB for each member on a disk that has space for only some of them.
func (s *handFed) failApply(t *testing.T, value byte) (at time.Time, release func()) {
	t.Helper()
	for i := range s.request.Members {
		require.NoError(t, s.round(i, filling(value, 32*volume.MiB)))
	}
	release = framework.Squeeze(t, s.disk(), 8*volume.MiB)
	instant := s.instant()
	require.ErrorIs(t, s.stream(0).Commit(instant), volume.ErrNoRoom)
	s.hangUp()
	return instant.At, release
}

func TestApplyOnAFullDiskIsFinishedLater(t *testing.T) {
	for name, finish := range map[string]func(s *handFed, at time.Time){
		"by a promotion": func(s *handFed, at time.Time) { s.requirePromoted(at, 2) },
		"by a restart": func(s *handFed, at time.Time) {
			s.reopen()
			require.Eventually(s.t, func() bool {
				for img := range s.Images() {
					if record, err := journal.Inspect(img); err != nil || !record.Settled() {
						return false
					}
				}
				return true
			}, patience, 10*time.Millisecond)
			s.requireShown(at, 2)
		},
		"by a quarantine": func(s *handFed, _ time.Time) {
			for _, member := range s.request.Members {
				require.NoError(s.t, s.Quarantine(s.t.Context(), member.Ref()))
			}
			for _, img := range s.List() {
				require.Equal(s.t, volume.Orphaned, img.State)
			}
			require.Len(s.t, s.leftovers(), 4)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newHandFed(t, sandbox.XFSDisk, 2)
			s.advance(1)
			at, release := s.failApply(t, 2)
			s.closeSet()
			_, err := s.promote()
			require.ErrorIs(t, err, volume.ErrNoRoom)
			for _, img := range s.List() {
				require.Equal(t, volume.Standby, img.State)
			}
			release()
			finish(s, at)
			require.Len(t, s.List(), 2)
			for _, img := range s.List() {
				s.requireStart(img.ID, 2, 32*volume.MiB)
			}
		})
	}
}

func TestMemberThatCannotBeReadForAWhileDoesNotSplitItsSet(t *testing.T) {
	for _, suffix := range []string{".commit", ".index", ".overlay"} {
		t.Run(suffix, func(t *testing.T) {
			s := newHandFed(t, sandbox.XFSDisk, 2)
			s.advance(1)
			at, release := s.failApply(t, 2)
			release()
			s.closeSet()
			// Only the member with the lower id knows that this instant is committed.
			committed, prepared := 0, 1
			if s.member(1).ID < s.member(0).ID {
				committed, prepared = 1, 0
			}

			// A link to itself makes each open fail.
			path := s.part(committed, suffix)
			require.NoError(t, os.Rename(path, path+".aside"))
			require.NoError(t, os.Symlink(filepath.Base(path), path))
			s.edit(prepared, func(rec *storage.Record) error {
				_, err := journal.Settle(t.Context(), s.Pools, rec)
				assert.ErrorIs(t, err, unix.ELOOP)
				return nil
			})
			require.NoError(t, os.Rename(path+".aside", path))
			s.requirePromoted(at, 2)
		})
	}
}

func TestDamagedStandbyIsNotPromotedAndItsOwnerFillsItAgain(t *testing.T) {
	for _, suffix := range []string{".index", ".commit", ".overlay", ".img"} {
		t.Run(suffix, func(t *testing.T) {
			s := newHandFed(t, sandbox.XFSDisk, 1)
			s.advance(1)
			_, release := s.failApply(t, 2)
			release()
			require.NoError(t, os.Truncate(s.part(0, suffix), 20))
			s.closeSet()
			_, err := s.promote()
			require.ErrorIs(t, err, volume.ErrDamaged)
			assert.Zero(t, s.Kept()[0].Instant)

			require.NoError(t, s.keep())
			assert.Zero(t, s.stream(0).Base())
			assert.Zero(t, s.Kept()[0].Instant)
			s.requirePromoted(s.advance(3), 3)
		})
	}
}

func TestStandbyWithNoInstantIsAbandoned(t *testing.T) {
	s := newHandFed(t, sandbox.Ext4Disk, 1)
	s.send(1)
	require.NoError(t, s.Quarantine(t.Context(), s.member(0).Ref()))
	assert.Equal(t, volume.Abandoned, s.List()[0].State)
	assert.Len(t, s.leftovers(), 2)
}

func TestThickStandbyGrowsAndStaysAllocated(t *testing.T) {
	s := newHandFed(t, sandbox.XFSDisk, 1, thick)
	id := s.member(0).ID
	at := s.advance(1)
	s.member(0).Spec.Size *= 2
	require.NoError(t, s.round(0, func(sink extent.Sink) error {
		if err := sink.Clear(extent.Range{Length: int64(volumeSize)}); err != nil {
			return err
		}
		return sink.Write(int64(2*volumeSize)-extent.BlockSize, slices.Repeat([]byte{7}, extent.BlockSize))
	}))
	s.requireShown(at, 1)
	s.member(0).Spec.Size += volumeSize // a growth that no round has mentioned
	require.NoError(t, s.stream(0).Commit(s.instant()))

	assert.Equal(t, 3*volumeSize, s.image(id).Spec.Size)
	assert.GreaterOrEqual(t, framework.Allocated(t, s.file(id)), 3*volumeSize)
	s.requireStart(id, 0, volume.MiB)
	data, err := os.ReadFile(s.file(id))
	require.NoError(t, err)
	assert.EqualValues(t, 7, data[2*volumeSize-1])
}

func TestStandbyTakesADiscardOfTerabytes(t *testing.T) {
	const size = 40 << 40
	s := newHandFed(t, sandbox.XFSDisk, 1)
	s.config.Pools[0].Overcommit = 1e6
	s.reopen()
	s.member(0).Spec.Size = size
	require.NoError(t, s.round(0, func(sink extent.Sink) error { return sink.Write(size/2, slices.Repeat([]byte{7}, extent.BlockSize)) }))
	s.advance(1)
	require.NoError(t, s.round(0, func(sink extent.Sink) error { return sink.Clear(extent.Range{Length: size}) }))
	index, err := os.Stat(s.part(0, ".index"))
	require.NoError(t, err)
	assert.Less(t, index.Size(), int64(1024))
	require.NoError(t, s.stream(0).Commit(s.instant()))
	assert.Less(t, framework.Allocated(t, s.file(s.member(0).ID)), extent.BlockSize*volume.Bytes(2))
}

func TestIdleStandbyHoldsNoFile(t *testing.T) {
	s := newHandFed(t, sandbox.Ext4Disk, 2)
	held := func() (count int) {
		links, _ := filepath.Glob("/proc/self/fd/*")
		for _, link := range links {
			if path, _ := os.Readlink(link); strings.HasPrefix(path, s.disk()) && strings.Contains(path, "/vol-") {
				count++
			}
		}
		return count
	}
	s.advance(1)
	require.Positive(t, held())
	s.hangUp()
	require.Eventually(t, func() bool { return held() == 0 }, patience, 10*time.Millisecond)
}

func TestStandbyTakesOverOnlyAfterAFinalCommit(t *testing.T) {
	s := newHandFed(t, sandbox.Ext4Disk, 2)
	handedOver := map[volume.ID]volume.Base{}
	activate := func(i int) error {
		s.HandedOver = func(img storage.Image, base volume.Base) {
			handedOver[img.ID] = base
		}
		ref := s.member(i).Ref()
		_, err := s.Activate(t.Context(), volume.ActivateRequest{Target: ref, Generation: ref.Generation + 1})
		return err
	}
	begin := func() {
		s.hangUp()
		for i := range s.request.Members {
			s.member(i).Generation++
			require.NoError(t, s.Receive(t.Context(), volume.ReceiveRequest{Image: *s.member(i), From: s.request.From}))
		}
		require.ErrorIs(t, s.CheckArrived(s.member(0).Ref()), volume.ErrPrecondition)
		require.ErrorIs(t, activate(0), volume.ErrPrecondition)
	}
	finish := func(value byte) {
		s.send(value)
		final := s.instant()
		final.Final = true
		require.NoError(t, s.stream(0).Commit(final))
		require.NoError(t, s.CheckArrived(s.member(1).Ref()))
	}
	s.advance(1)
	require.ErrorIs(t, s.Receive(t.Context(), volume.ReceiveRequest{Image: *s.member(0), From: "stranger"}), volume.ErrConflict)
	begin()
	finish(2)
	begin() // the first move has aborted
	finish(3)

	// The sealed owner restarts, and goes on as if there were no move.
	s.advance(3)
	require.NoError(t, s.CheckArrived(s.member(0).Ref()))
	want := map[volume.ID]volume.Base{s.member(0).ID: s.bases[0], s.member(1).ID: s.bases[1]}
	s.send(4)
	require.ErrorIs(t, s.CheckArrived(s.member(0).Ref()), volume.ErrPrecondition)

	require.NoError(t, activate(0))
	s.reopen()
	require.NoError(t, activate(1))
	require.NoError(t, activate(0))
	assert.Equal(t, want, handedOver)
	for _, member := range s.request.Members {
		assert.Equal(t, volume.Live, s.image(member.ID).State)
		s.requireStart(member.ID, 3, volume.MiB)
	}
	assert.Len(t, s.leftovers(), 4)
}

func TestSealedSetBecomesAStandbyWithItsBase(t *testing.T) {
	s := newHandFed(t, sandbox.Ext4Disk, 2)
	at := s.advance(1)
	s.closeSet()
	s.requirePromoted(at, 1)
	s.hangUp()
	pairing := &volume.Pairing{Epoch: 3, Set: []volume.ID{s.member(0).ID, s.member(1).ID}, Node: s.request.From}
	withFile := func(rec *storage.Record, use func(*pool.Incoming)) {
		file, err := rec.Open(os.O_RDONLY)
		require.NoError(t, err)
		defer file.Close()
		use(&pool.Incoming{File: file})
	}
	seal := func(i int) {
		s.edit(i, func(rec *storage.Record) error {
			require.NoError(t, rec.Transition(volume.Leave, rec.Generation))
			withFile(rec, func(file *pool.Incoming) {
				require.NoError(t, file.BeginRound(s.bases[i]))
				require.NoError(t, file.EndRound())
			})
			return rec.Transition(volume.Seal, rec.Generation, func(img *volume.Image) { img.Pairing = pairing })
		})
	}
	s.request.Epoch, s.member(0).Generation, s.member(1).Generation = 4, 9, 9
	seal(0)
	require.ErrorIs(t, s.keep(), volume.ErrConflict, "the second member is live")
	require.NoError(t, s.Unseal(t.Context(), volume.Ref{ID: s.member(0).ID, Pool: volume.DefaultPool, Generation: 5}))
	s.edit(0, func(rec *storage.Record) error {
		withFile(rec, func(file *pool.Incoming) {
			base, err := file.Base()
			require.NoError(t, err)
			assert.Zero(t, base)
		})
		return nil
	})

	seal(0)
	seal(1)
	s.edit(1, func(rec *storage.Record) error {
		withFile(rec, func(file *pool.Incoming) { require.NoError(t, file.DropBase()) })
		return nil
	})
	require.ErrorContains(t, s.keep(), "never handed over", "a failover has overtaken the second member")
	s.edit(1, func(rec *storage.Record) error { return rec.Transition(volume.Unseal, 5) })
	seal(1)

	// The request is cut short after the base has left the file, and before the record has changed.
	record := strings.TrimSuffix(s.file(s.member(0).ID), ".img") + ".json"
	s.command("chattr", "+i", record)
	err := s.keep()
	s.command("chattr", "-i", record)
	require.ErrorIs(t, err, os.ErrPermission)
	s.reopen()

	require.NoError(t, s.keep())
	assert.Equal(t, s.bases[0], s.stream(0).Base())
	swapped := s.Kept()[0].Instant
	assert.WithinRange(t, swapped, at.Add(-time.Second), time.Now())
	assert.Equal(t, s.bases[1], s.stream(1).Base())
	s.send(2)
	s.requireShown(swapped, 1)
	s.requireShown(s.advance(3), 3)
}

func TestOrdinaryMoveEndsOnAStandbyOfOneVolume(t *testing.T) {
	from, to := newPair(t, sandbox.Ext4Disk)
	id := from.createFilled("data", 4*volume.MiB)
	require.NoError(t, to.KeepStandby(t.Context(), volume.KeepRequest{Members: []volume.Image{from.image(id)}, From: from.Node(), Epoch: 1}))
	want := from.checksum(id)
	from.moveTo(to, id).complete()
	assert.Equal(t, volume.Live, to.image(id).State)
	assert.Equal(t, want, to.checksum(id))
}

func TestResynchronisationLargerThanThePackKeepsTheInstant(t *testing.T) {
	const size = 200 * volume.MiB
	s := newHandFed(t, sandbox.XFSDisk, 1, func(spec *volume.Spec) { spec.Size = size })
	at := s.advance(1)
	require.NoError(t, s.round(0, filling(2, size)))
	s.reopen()
	s.requireShown(at, 1)
	require.NoError(t, s.stream(0).Commit(s.instant()))
	s.requireStart(s.member(0).ID, 2, size)
	assert.Less(t, framework.Allocated(t, s.part(0, ".overlay")), volume.MiB)
}
