package bucket

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/satchel-csi/satchel/internal/backup/layer"
	"github.com/satchel-csi/satchel/internal/linux/extent"
	"github.com/satchel-csi/satchel/internal/logs"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/storage/pool"
	"github.com/satchel-csi/satchel/internal/volume"
)

// restore fills one image from a backup, in rounds and in the order of the offsets. After each round it records its
// progress in the file's base: Lineage identifies the backup, and Round is the byte offset below which the file is
// durable. A restart goes on from there, and may write some blocks a second time, which does no harm.
type restore struct {
	*exchange
	restorer *Restorer
	image    storage.Image
	contents volume.Contents
	series   *layer.Series
	lineage  volume.Lineage
	// stack is that of the latest request.
	stack atomic.Pointer[volume.Stack]
	done  atomic.Int64
}

// lineageOf tells backups apart, also one that was deleted from a later one with the same name.
func lineageOf(request volume.RestoreRequest) volume.Lineage {
	base := request.Stack.Base
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %s %d", request.Image.Backup, base.Lineage, base.Round))
	return volume.Lineage(hex.EncodeToString(sum[:16]))
}

func (r *restore) run(ctx context.Context) error {
	began := time.Now()
	err := r.whilePolled(ctx, r.fill)
	_, missing := errors.AsType[*layer.MissingError](err)
	switch log := logs.From(ctx); {
	case err == nil:
		log.Info("restored a backup",
			zap.Stringer("data", volume.Bytes(r.done.Load())), zap.Duration("took", time.Since(began)))
	case ctx.Err() != nil, errors.Is(err, errPaused), missing:
		log.Info("a restore was stopped", zap.Error(err))
	case errors.Is(err, volume.ErrDamaged):
		log.Warn("a restore failed, and its volume is removed", zap.Error(err))
		return errors.Join(err, r.restorer.pools.Edit(ctx, r.image, (*storage.Record).Remove))
	default:
		log.Warn("a restore failed", zap.Error(err))
	}
	return err
}

func (r *restore) fill(ctx context.Context) error {
	file, err := r.image.Open(os.O_RDWR)
	if err != nil {
		return err
	}
	defer file.Close()
	incoming, sink := pool.Incoming{File: file}, r.image.Pool.Ledger.Sink(r.image.Image, file)
	at, err := r.resume(incoming, sink)
	if err != nil {
		return r.image.Pool.Explain(err)
	}
	for at.Round < uint64(r.stack.Load().Size) {
		stack := *r.stack.Load()
		reached, failure := r.round(ctx, stack, int64(at.Round), sink)
		if reached > int64(at.Round) {
			at.Round = uint64(reached)
			if err := errors.Join(incoming.BeginRound(at), incoming.EndRound()); err != nil {
				return r.image.Pool.Explain(err)
			}
		}
		// A pack that is gone may have been compacted, and a request may have brought the new stack already.
		_, missing := errors.AsType[*layer.MissingError](failure)
		if failure != nil && (!missing || slices.Equal(stack.Layers, r.stack.Load().Layers)) {
			return failure
		}
	}
	if err := incoming.DropBase(); err != nil {
		return r.image.Pool.Explain(err)
	}
	return r.restorer.pools.Edit(ctx, r.image, func(rec *storage.Record) error {
		return rec.Transition(volume.Complete, r.image.Generation, func(img *volume.Image) { img.TakeContents(r.contents) })
	})
}

// resume returns the base to go on from. It empties a file that has none of this backup's.
func (r *restore) resume(incoming pool.Incoming, sink extent.Sink) (volume.Base, error) {
	last, err := incoming.Base()
	if err != nil {
		return last, err
	}
	if last.Lineage == r.lineage {
		r.done.Store(min(int64(last.Round), int64(r.image.Pool.Files.Allocated(r.image.ID))))
		return last, nil
	}
	first, size := volume.Base{Lineage: r.lineage}, int64(r.image.Spec.Size)
	if err := incoming.BeginRound(first); err != nil {
		return first, err
	}
	data, err := extent.NextData(incoming.File, 0)
	if err == nil && data < size {
		err = sink.Clear(extent.Range{Length: size})
	}
	return first, err
}

// round writes from an offset on for the length of a turn. Also if it fails, all below reached has been written.
func (r *restore) round(
	ctx context.Context, stack volume.Stack, from int64, sink extent.Sink,
) (reached int64, failure error) {
	release, err := r.restorer.gateway.turnToRestore(ctx)
	if err != nil {
		return from, err
	}
	defer release()
	buffers, err := extent.NewBuffers()
	if err != nil {
		return from, err
	}
	defer buffers.Close()

	w := scatter{sink: sink, buffers: buffers}
	w.writes, ctx = errgroup.WithContext(ctx)
	reached, began, last := int64(stack.Size), time.Now(), from
	for piece, err := range r.series.Read(ctx, stack, from) {
		if failure = err; err != nil {
			reached = last
			break
		}
		w.write(piece)
		r.done.Add(int64(len(piece.Data)))
		if last = piece.Offset + int64(len(piece.Data)); time.Since(began) > r.timing.Round {
			reached = last
			break
		}
	}
	if err := w.wait(); err != nil {
		return from, err
	}
	return reached, failure
}

// scatter writes pieces in the background, several at once, so that neither a write nor a sync holds the download up.
type scatter struct {
	sink    extent.Sink
	buffers *extent.Buffers
	writes  *errgroup.Group
	batch   extent.Batch
}

func (s *scatter) write(piece layer.Piece) {
	offset := piece.Offset
	for data := range slices.Chunk(piece.Data, extent.WindowSize) {
		length := int64(len(data))
		if !s.batch.Fits(length) {
			s.flush()
			s.batch = s.buffers.NewBatch(length)
		}
		copy(s.batch.Add(extent.Range{Offset: offset, Length: length}), data)
		offset += length
	}
}

func (s *scatter) flush() {
	if batch := s.batch; len(batch.Pieces) > 0 {
		s.writes.Go(func() error {
			defer batch.Release()
			return extent.WriteBatch(s.sink, batch.Pieces)
		})
	}
	s.batch = extent.Batch{}
}

// wait returns nil only if every piece has been written.
func (s *scatter) wait() error {
	s.flush()
	return s.writes.Wait()
}
