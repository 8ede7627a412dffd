package provision

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/satchel-csi/satchel/internal/jobs"
	"github.com/satchel-csi/satchel/internal/logs"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/storage/journal"
	"github.com/satchel-csi/satchel/internal/storage/pool"
	"github.com/satchel-csi/satchel/internal/volume"
)

// keepDiscarded is far longer than a request is on its way.
const keepDiscarded = 10 * time.Minute

// discarded names a standby that was discarded, and has no record left whose epoch could refuse a late request.
// A later volume of the same name has the same id, and counts its epochs afresh.
type discarded struct {
	id      volume.ID
	pool    volume.PoolName
	created int64
}

func discardedOf(img volume.Image) discarded {
	return discarded{img.ID, img.Spec.Pool, img.Created.UnixNano()}
}

// KeepStandby reserves room for the standbys of a set, and lets their owner send to them. What a copy already holds
// is kept. After an error, some members may have the new record, and the request must be repeated.
func (o *Ownership) KeepStandby(ctx context.Context, request volume.KeepRequest) error {
	pairing, err := o.pairingOf(request)
	if err != nil {
		return err
	}
	held, err := storage.LockEach(ctx, pairing.Set, o.pools.Lock)
	if err != nil {
		return err
	}
	defer held.Unlock()
	// A request that one member refuses changes no other.
	records := make([]*storage.Record, len(request.Members))
	for i, want := range request.Members {
		if records[i], err = o.admitStandby(held[want.ID], want, pairing); err != nil {
			return err
		}
	}
	for i, want := range request.Members {
		switch rec := records[i]; rec.State {
		case "":
			err = addStandby(held[want.ID], rec.Pool, want, pairing)
		case volume.Standby:
			err = o.renewStandby(ctx, rec, want, pairing)
		default:
			err = o.turnIntoStandby(ctx, rec, want, pairing)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (o *Ownership) pairingOf(request volume.KeepRequest) (volume.Pairing, error) {
	var ids []volume.ID
	for _, img := range request.Members {
		ids = append(ids, img.ID)
	}
	set, err := volume.SetOf(ids)
	pairing := volume.Pairing{Epoch: request.Epoch, Set: set, Node: request.From, Term: request.Term}
	switch {
	case err != nil:
		return pairing, err
	case request.Epoch < 1:
		return pairing, volume.Missing("an epoch")
	case request.From == "" || request.From == o.pools.Node():
		return pairing, volume.ErrInvalid.Errorf("%s can keep standbys only for another node", o.pools.Node())
	}
	return pairing, nil
}

// admitStandby returns the copy that is to be a standby. It has no state if the pool holds none yet.
func (o *Ownership) admitStandby(
	h *storage.Handle, want volume.Image, pairing volume.Pairing,
) (*storage.Record, error) {
	for _, img := range o.pools.CopiesOf(want.ID) {
		if err := img.CheckEpoch(pairing.Epoch); err != nil {
			return nil, err
		}
	}
	rec, err := h.FindIn(want.Spec.Pool)
	if errors.Is(err, volume.ErrNotFound) {
		if last, known := o.discarded.Get(discardedOf(want)); known && pairing.Epoch <= last.(volume.Epoch) {
			return nil, volume.ErrStale.Errorf("the standby of %s on %s was given up in epoch %d",
				want.ID, o.pools.Node(), last)
		}
		return rec, nil
	}
	if err != nil {
		return nil, err
	}
	if _, err := rec.Apply(volume.Follow, want.Generation); errors.Is(err, volume.ErrPrecondition) {
		return nil, volume.ErrConflict.Errorf("pool %q on %s already holds a %s copy of %s",
			rec.Pool.Name(), o.pools.Node(), rec.State, rec.ID)
	} else if err != nil {
		return nil, err
	}
	if err := want.FitsInto(rec.Spec.GrownTo(want.Spec.Size)); err != nil {
		return nil, volume.ErrConflict.Errorf("pool %q on %s holds another volume with the id %s: %v",
			rec.Pool.Name(), o.pools.Node(), rec.ID, err)
	}
	if reader, found := o.copies.ReaderOf(rec.ID); found {
		return nil, volume.ErrBusy.Errorf("the old copy of %s is still being copied to %s", rec.ID, reader)
	}
	if rec.State == volume.Sealed {
		return rec, o.checkHandedOver(rec.Image)
	}
	if rec.State != volume.Standby {
		return rec, nil
	}
	if record, err := commitRecordOf(rec.Image); err != nil {
		return nil, err
	} else if record.Promoted != 0 {
		return nil, volume.ErrConflict.Errorf("the standby of %s on %s is being promoted", rec.ID, o.pools.Node())
	}
	// Nothing would tell which of two such requests is the later one.
	if old := rec.Pairing; old != nil && old.Epoch == pairing.Epoch && want.Generation == rec.Generation {
		if pairing.Closed = old.Closed; !old.Equal(&pairing) {
			return nil, volume.ErrStale.Errorf("epoch %d of %s has another owner, set or lease term: a change needs a new epoch",
				old.Epoch, rec.ID)
		}
	}
	return rec, nil
}

// commitRecordOf takes a damaged record for an empty one, since the owner's next transfer mends the journal.
func commitRecordOf(img storage.Image) (journal.Record, error) {
	record, err := journal.Inspect(img)
	if errors.Is(err, volume.ErrDamaged) {
		return journal.Record{}, nil
	}
	return record, err
}

// checkHandedOver refuses a sealed copy unless its standby got all of it. One
// that a failover has overtaken has writes that exist nowhere else.
func (o *Ownership) checkHandedOver(img storage.Image) error {
	file, err := img.Open(os.O_RDONLY)
	if errors.Is(err, volume.ErrDamaged) {
		return nil // there is nothing to lose
	}
	if err != nil {
		return err
	}
	defer file.Close()
	base, inJournal, err := findBase(img, pool.Incoming{File: file})
	if err != nil {
		return img.Pool.Explain(err)
	}
	if img.Pairing == nil || (base.Round == 0 && !inJournal) {
		return volume.ErrConflict.Errorf("pool %q on %s holds a sealed copy of %s that was never handed over",
			img.Pool.Name(), o.pools.Node(), img.ID)
	}
	return nil
}

// findBase returns the base of a copy's file, or reports that a request that was cut short has already moved a sealed
// copy's base to its journal. No other journal can be of the copy's generation, since a copy takes writes again only
// in a later one.
func findBase(img storage.Image, file pool.Incoming) (base volume.Base, inJournal bool, err error) {
	if base, err = file.Base(); err != nil || base.Round != 0 || img.State != volume.Sealed {
		return base, false, err
	}
	record, err := commitRecordOf(img)
	return base, record.Shown.ID != 0 && record.Shown.Generation == img.Generation, err
}

func addStandby(h *storage.Handle, p *pool.Pool, want volume.Image, pairing volume.Pairing) error {
	want.State, want.Pairing, want.Sender, want.Family = volume.Standby, &pairing, volume.Sender{}, ""
	rec, err := h.Add(p, want, want.Spec.Size)
	if err != nil {
		return err
	}
	if err := rec.Allocate(); err != nil {
		return errors.Join(err, rec.Remove())
	}
	return nil
}

// following is the edit that gives a standby its pairing, and all of its owner's record that no commit brings.
func following(want volume.Image, pairing volume.Pairing) func(*volume.Image) {
	return func(img *volume.Image) {
		img.Pairing, img.Claim = &pairing, want.Claim
		img.Spec = img.Spec.With(want.Spec.Policy())
	}
}

func (o *Ownership) renewStandby(
	ctx context.Context, rec *storage.Record, want volume.Image, pairing volume.Pairing,
) error {
	if err := o.replaceLostFile(rec); err != nil {
		return err
	}
	pairing.Closed = rec.Pairing != nil && rec.Pairing.Closed && rec.Pairing.Epoch == pairing.Epoch
	edit := following(want, pairing)
	edited := rec.Image.Image
	edit(&edited)
	if rec.Generation != want.Generation || !rec.Pairing.Equal(&pairing) {
		o.receiver.Stop(rec.ID, jobs.ErrSuperseded)
		// A commit that was cut short is for the old set to decide. Damage is for the owner's next transfer to mend.
		if _, err := journal.Settle(ctx, o.pools, rec); err != nil && !errors.Is(err, volume.ErrDamaged) {
			return err
		}
	} else if edited.Spec == rec.Spec && edited.Claim == rec.Claim {
		return growTo(rec, want)
	}
	if err := rec.Transition(volume.Follow, want.Generation, edit); err != nil {
		return err
	}
	return growTo(rec, want)
}

// replaceLostFile gives a standby a file if it has none, as after a crash in its creation. Its journal goes first.
func (o *Ownership) replaceLostFile(rec *storage.Record) error {
	if err := rec.CheckPresent(); !errors.Is(err, volume.ErrDamaged) {
		return err
	}
	o.receiver.Stop(rec.ID, jobs.ErrSuperseded)
	if err := rec.Pool.Files.RemoveJournal(rec.ID); err != nil {
		return rec.Pool.Explain(err)
	}
	rec.Pool.Ledger.RecountJournal(rec.ID)
	return rec.Allocate()
}

func growTo(rec *storage.Record, want volume.Image) error {
	if want.Spec.Size <= rec.Spec.Size {
		return nil
	}
	return rec.Grow(want.Spec.NominalSize())
}

// turnIntoStandby takes over a partial copy, or the sealed source of a handover, with the base that its file has.
func (o *Ownership) turnIntoStandby(
	ctx context.Context, rec *storage.Record, want volume.Image, pairing volume.Pairing,
) error {
	o.receiver.Stop(rec.ID, jobs.ErrSuperseded)
	o.copies.Forget(rec.ID)
	if err := rec.Pool.Files.VoidMarks(rec.ID); err != nil {
		return err
	}
	if err := moveBaseToJournal(rec.Image); err != nil {
		return rec.Pool.Explain(err)
	}
	was := rec.State
	if err := rec.Transition(volume.Follow, want.Generation, following(want, pairing)); err != nil {
		return err
	}
	logs.From(ctx).Info("a copy became a standby", zap.String("image", string(rec.ID)), zap.String("was", string(was)))
	if err := o.replaceLostFile(rec); err != nil {
		return err
	}
	return growTo(rec, want)
}

// moveBaseToJournal gives a copy a journal that starts at the base of its file. It is safe to repeat.
func moveBaseToJournal(img storage.Image) error {
	file, err := img.Open(os.O_RDONLY)
	if errors.Is(err, volume.ErrDamaged) {
		return img.Pool.Files.RemoveJournal(img.ID)
	}
	if err != nil {
		return err
	}
	defer file.Close()
	old := pool.Incoming{File: file}
	base, inJournal, err := findBase(img, old)
	if err != nil {
		return err
	}
	if inJournal {
		return old.DropBase() // an earlier removal may not be durable yet
	}
	var shown journal.Instant
	if img.State == volume.Sealed {
		if shown, err = sealedInstant(img.Image, file, base); err != nil {
			return err
		}
	}
	if err := journal.Reset(img, base, shown); err != nil {
		return err
	}
	return old.DropBase()
}

// sealedInstant is the instant that a sealed copy shows. Its time is the file's last change,
// which is the base that it was given. The new owner may have been writing ever since.
func sealedInstant(img volume.Image, file *os.File, base volume.Base) (journal.Instant, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return journal.Instant{}, &os.PathError{Op: "stat", Path: file.Name(), Err: err}
	}
	// The copies that one handover has sealed get the same id, even if a crash comes between them.
	at, sum := time.Unix(stat.Ctim.Unix()), fnv.New64a()
	fmt.Fprint(sum, img.Pairing.Epoch, img.Pairing.Set)
	id := journal.CommitID(sum.Sum64() | 1)
	return journal.Instant{ID: id, At: at, Stored: at, Generation: img.Generation, Base: base}, nil
}

// discardStandby removes a standby, which may not have heard of its volume's last generations.
func (o *Ownership) discardStandby(rec *storage.Record, generation volume.Generation) error {
	if rec.Generation > generation {
		return nil
	}
	if pairing := rec.Pairing; pairing != nil {
		if pairing.Closed {
			return volume.ErrPrecondition.Errorf("the standby of %s on %s is closed for a failover, and may be the only copy",
				rec.ID, o.pools.Node())
		}
		o.discarded.Set(discardedOf(rec.Image.Image), pairing.Epoch, keepDiscarded)
	}
	o.receiver.Forget(rec.ID, jobs.ErrSuperseded)
	return rec.Remove()
}

// retireStandby returns the event that takes a standby out of service. Only one that shows an instant is an orphan.
func (o *Ownership) retireStandby(ctx context.Context, rec *storage.Record) (volume.Event, error) {
	record, err := journal.Settle(ctx, o.pools, rec)
	if errors.Is(err, volume.ErrDamaged) || (err == nil && record.Shown.ID == 0) {
		return volume.Abandon, nil
	}
	return volume.Quarantine, err
}
