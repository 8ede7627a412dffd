package remote

import (
	"context"
	"errors"

	"github.com/satchel-csi/satchel/internal/linux/extent"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/storage/pool"
	"github.com/satchel-csi/satchel/internal/volume"
)

// arrival is an image in state Receiving, as its transfer sees it.
type arrival struct {
	extent.Replica

	// ctx ends when the transfer is stopped, which also ends a wait for the image's lock.
	ctx      context.Context
	receiver *Receiver
	image    storage.Image
	file     pool.Incoming
	// base is the file's as the transfer began.
	base volume.Base
}

// Extend follows a source that has grown, if there is room.
func (a *arrival) Extend(size int64) error {
	grown := volume.Bytes(size)
	switch {
	case grown <= a.image.Spec.Size:
		return nil
	case a.image.Sender.FixedSize:
		return volume.ErrOutOfRange.Errorf("the source has grown to %s, and no longer fits into %s",
			grown, a.image.Spec.Size)
	}
	return a.receiver.pools.Edit(a.ctx, a.image, func(rec *storage.Record) error {
		err := rec.Grow(grown)
		a.image = rec.Image
		return err
	})
}

func (a *arrival) WriteBatch(pieces []extent.Piece) error {
	return extent.WriteBatch(a.Replica, pieces)
}

func (a *arrival) Digests(ctx context.Context, seed uint64, ranges []extent.Range) ([]extent.Digest, error) {
	digests, err := a.Replica.Digests(ctx, seed, ranges)
	return digests, a.image.Pool.Explain(err)
}

func (a *arrival) Base() volume.Base { return a.base }

func (a *arrival) TryBegin(priority volume.Priority) (func(), bool) {
	return a.receiver.rounds.try(priority)
}

func (a *arrival) BeginRound(next volume.Base) error {
	return a.image.Pool.Explain(a.file.BeginRound(next))
}

func (a *arrival) EndRound() error { return a.image.Pool.Explain(a.file.EndRound()) }

func (a *arrival) Finish(source volume.Image) error {
	if err := source.FitsInto(a.image.Spec); err != nil {
		return err
	}
	p := a.image.Pool
	if err := errors.Join(p.Explain(a.file.DropBase()), p.Ledger.Recount(a.image.Image)); err != nil {
		return err
	}
	return a.receiver.pools.Edit(a.ctx, a.image, func(rec *storage.Record) error {
		return rec.Transition(volume.Arrive, a.image.Generation, source.PassContentsTo)
	})
}
