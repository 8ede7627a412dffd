// Package local is the target of a copy that creates an image on the source's own node.
package local

import (
	"context"
	"errors"
	"os"
	"sync/atomic"

	"github.com/satchel-csi/satchel/internal/linux/extent"
	"github.com/satchel-csi/satchel/internal/replication"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/storage/pool"
	"github.com/satchel-csi/satchel/internal/volume"
)

// Target is an image in state Creating. A finished copy makes it live, and one that fails removes it.
type Target struct {
	Pools *storage.Pools
	Image storage.Image
	// Deferred makes a finished copy record all that a live image needs, but leave the state to the caller.
	Deferred bool
}

// Key is that of the copy which creates an image on this node.
func Key(id volume.ID) replication.Key { return replication.Key{ID: id} }

// Key names the target.
func (t Target) Key() replication.Key { return Key(t.Image.ID) }

// Open keeps what the image holds from an earlier attempt, where that is still right.
func (t Target) Open(ctx context.Context, buffers *extent.Buffers) (replication.Session, error) {
	if err := t.Image.Pool.Files.Allocate(t.Image.Image); err != nil {
		return nil, err
	}
	file, err := t.Image.Open(os.O_RDWR)
	if err != nil {
		return nil, err
	}
	incoming := pool.Incoming{File: file}
	base, err := incoming.Base()
	if err != nil {
		file.Close()
		return nil, t.Image.Pool.Explain(err)
	}
	sink := t.Image.Pool.Ledger.Sink(t.Image.Image, file)
	replica := extent.ReplicaOf(sink, extent.Reader{File: file, Buffers: buffers})
	return &session{Replica: replica, ctx: ctx, target: t, file: incoming, base: base}, nil
}

// Abandon removes the unfinished image.
func (t Target) Abandon(ctx context.Context) error {
	return t.Pools.Edit(ctx, t.Image, func(rec *storage.Record) error {
		if rec.State != volume.Creating {
			return nil
		}
		return rec.Remove()
	})
}

type session struct {
	extent.Replica

	ctx    context.Context
	target Target
	file   pool.Incoming
	// base is the file's as the session began.
	base volume.Base
	sent atomic.Int64
}

func (s *session) Base() volume.Base { return s.base }

func (s *session) Begin(next volume.Base, _ volume.Priority) (bool, error) {
	return true, s.target.Image.Pool.Explain(s.file.BeginRound(next))
}

func (s *session) Write(offset int64, data []byte) error {
	s.sent.Add(int64(len(data)))
	return s.Replica.Write(offset, data)
}

func (s *session) WriteBatch(pieces []extent.Piece) error {
	s.sent.Add(extent.LengthOf(pieces))
	return extent.WriteBatch(s.Replica, pieces)
}

func (s *session) End() error { return s.target.Image.Pool.Explain(s.file.EndRound()) }

func (s *session) Finish(source volume.Image) error {
	img := s.target.Image
	// The count follows the close, at which XFS frees the spare blocks that writes over a reflink have taken.
	err := img.Pool.Explain(errors.Join(s.file.DropBase(), s.file.File.Close()))
	if err := errors.Join(err, img.Pool.Ledger.Recount(img.Image)); err != nil {
		return err
	}
	return s.target.Pools.Edit(s.ctx, img, func(rec *storage.Record) error {
		if s.target.Deferred && rec.State == volume.Creating {
			return rec.Update(source.PassContentsTo)
		}
		return rec.Transition(volume.Complete, img.Generation, source.PassContentsTo)
	})
}

func (s *session) Sent() volume.Bytes { return volume.Bytes(s.sent.Load()) }

func (s *session) Context() context.Context { return s.ctx }

func (s *session) Close() { s.file.File.Close() }

func (s *session) ReflinkFile() *os.File {
	if s.target.Image.Family == "" {
		return nil
	}
	return s.file.File
}
