package remote

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/satchel-csi/satchel/internal/jobs"
	"github.com/satchel-csi/satchel/internal/linux/extent"
	"github.com/satchel-csi/satchel/internal/logs"
	"github.com/satchel-csi/satchel/internal/replication/transfer"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/storage/journal"
	"github.com/satchel-csi/satchel/internal/storage/pool"
	"github.com/satchel-csi/satchel/internal/volume"
)

// keepDiscarded is far longer than a request is on its way. None outlasts a restart, which ends its connection.
const keepDiscarded = 10 * time.Minute

// Receiver fills the images that peers send to this node.
type Receiver struct {
	pools     *storage.Pools
	rounds    *limiter
	transfers jobs.Set[volume.ID, struct{}]
	feeds     jobs.Set[volume.ID, *feed]
	// commits has each standby's last two: the latest may not be durable yet.
	commits storage.Notes[[2]arrivedCommit]
	// discarded has the refs of the copies that a move has given up.
	// They have no record left whose generation could refuse a late Receive.
	discarded *cache.Expiring
}

// NewReceiver returns the Receiver of some pools.
func NewReceiver(pools *storage.Pools, network Network) *Receiver {
	return &Receiver{pools: pools, rounds: network.newLimiter(), discarded: cache.NewExpiring()}
}

// Receive reserves room for an image, and lets one node send it. A partial copy
// from an earlier request is kept, so the transfer resumes.
func (r *Receiver) Receive(ctx context.Context, request volume.ReceiveRequest) error {
	want := request.Image
	want.Sender = volume.Sender{Node: request.From, FixedSize: request.FixedSize}
	want.Family, want.Created = "", time.Now().UTC()
	h, err := r.pools.Lock(ctx, want.ID)
	if err != nil {
		return err
	}
	defer h.Unlock()

	rec, err := h.FindIn(want.Spec.Pool)
	if errors.Is(err, volume.ErrNotFound) {
		return r.add(h, rec.Pool, want, request.Promise)
	}
	if err != nil {
		return err
	}
	if rec.State == volume.Standby {
		return r.expectHandover(rec, want)
	}
	return r.resume(rec, want)
}

// expectHandover is Receive for a move to the volume's own standby, which needs only the move's generation.
func (r *Receiver) expectHandover(rec *storage.Record, want volume.Image) error {
	if err := rec.CheckNotStale(want.Generation); err != nil {
		return err
	}
	if want.Sender.FixedSize || !expects(rec.Image.Image, want.Sender.Node) {
		return volume.ErrConflict.Errorf("pool %q on %s already holds the standby of %s for another owner",
			rec.Pool.Name(), r.pools.Node(), rec.ID)
	}
	if rec.Generation == want.Generation {
		return nil
	}
	r.Stop(rec.ID, jobs.ErrSuperseded)
	return rec.Transition(volume.Follow, want.Generation, withPolicyOf(want))
}

// withPolicyOf updates a copy that was made before its volume's parameters last changed.
func withPolicyOf(want volume.Image) func(*volume.Image) {
	return func(img *volume.Image) { img.Spec = img.Spec.With(want.Spec.Policy()) }
}

// expects reports whether a node is the one that may send to a copy.
func expects(img volume.Image, from volume.NodeName) bool {
	if img.State == volume.Standby {
		return img.Pairing != nil && img.Pairing.Node == from
	}
	return img.Sender.Node == from
}

func (r *Receiver) add(h *storage.Handle, p *pool.Pool, want volume.Image, promise volume.Bytes) error {
	if _, calledOff := r.discarded.Get(want.Ref()); calledOff && !want.Sender.FixedSize {
		return volume.ErrStale.Errorf("the move of generation %d of %s to %s has been called off",
			want.Generation, want.ID, r.pools.Node())
	}
	rec, err := h.Add(p, want, promise)
	if err != nil {
		return err
	}
	if err := rec.Allocate(); err != nil {
		return errors.Join(err, rec.Remove())
	}
	return nil
}

func (r *Receiver) resume(rec *storage.Record, want volume.Image) error {
	switch _, err := rec.Apply(volume.Resume, want.Generation); {
	case errors.Is(err, volume.ErrPrecondition):
		return volume.ErrConflict.Errorf("pool %q on %s already holds a %s copy of %s",
			rec.Pool.Name(), r.pools.Node(), rec.State, rec.ID)
	case err != nil:
		return err
	}
	if repeated := rec.Ref() == want.Ref() && rec.Sender.Node == want.Sender.Node; repeated {
		if r.transfers.Get(rec.ID) != nil || rec.State == volume.Received {
			return nil
		}
		return rec.Allocate()
	}

	r.Stop(rec.ID, jobs.ErrSuperseded)
	err := rec.Transition(volume.Resume, want.Generation, withPolicyOf(want),
		func(img *volume.Image) { img.Sender = want.Sender })
	if err := errors.Join(err, rec.Allocate()); err != nil {
		return err
	}
	// Grow reserves room for an image's whole size, and a snapshot needs it only for its data.
	if want.Spec.Size > rec.Spec.Size {
		return rec.Grow(want.Spec.Size)
	}
	return nil
}

// Accept serves a transfer from a node whose name the caller has verified. It returns when the transfer has ended.
func (r *Receiver) Accept(ctx context.Context, from volume.NodeName, conn io.ReadWriteCloser) error {
	stream, err := transfer.Accept(conn)
	if err != nil {
		return err
	}
	running, err := r.start(logs.With(ctx, zap.String("image", string(stream.Target.ID))), from, stream)
	switch {
	case err != nil:
		stream.Refuse(err)
		return err
	case running == nil:
		return stream.AlreadyComplete()
	}
	if err = running.Result(); errors.Is(err, jobs.ErrSuperseded) {
		return nil // a request has ended the transfer, which is no fault of it
	}
	return err
}

// outcome is a transfer that runs, to a standby or to an incoming image.
type outcome interface{ Result() error }

// start returns no job for an image that is complete: nothing may write to that again.
func (r *Receiver) start(ctx context.Context, from volume.NodeName, stream *transfer.Receiver) (outcome, error) {
	ref := stream.Target
	h, err := r.pools.Lock(ctx, ref.ID)
	if err != nil {
		return nil, err
	}
	defer h.Unlock()

	rec, err := h.FindIn(ref.Pool)
	if err != nil || rec.Ref() != ref || !expects(rec.Image.Image, from) {
		return nil, volume.ErrDenied.Errorf("%s does not expect generation %d of %.64q from %s",
			r.pools.Node(), ref.Generation, ref.ID, from)
	}
	if rec.State == volume.Standby {
		return r.startFeed(ctx, rec.Image, stream)
	}
	// The last connection may still look alive, though its other end is gone.
	r.Stop(ref.ID, jobs.ErrSuperseded)
	if rec.State == volume.Received {
		return nil, nil
	}
	img := rec.Image
	file, err := img.Open(os.O_RDWR)
	if err != nil {
		return nil, err
	}
	incoming := pool.Incoming{File: file}
	base, err := incoming.Base()
	if err != nil {
		file.Close()
		return nil, img.Pool.Explain(err)
	}
	return r.transfers.Start(ctx, ref.ID, struct{}{}, func(ctx context.Context) error {
		defer file.Close()
		buffers, err := extent.NewBuffers()
		if err != nil {
			stream.Refuse(err)
			return err
		}
		defer buffers.Close()
		replica := extent.ReplicaOf(img.Pool.Ledger.Sink(img.Image, file), extent.Reader{File: file, Buffers: buffers})
		target := &arrival{Replica: replica, ctx: ctx, receiver: r, image: img, file: incoming, base: base}
		return stream.Run(ctx, target, buffers)
	}), nil
}

// CheckArrived succeeds only if the node holds a complete incoming copy of exactly this generation.
// A standby is one from its final commit on.
func (r *Receiver) CheckArrived(ref volume.Ref) error {
	img, err := r.pools.FindIn(ref.Pool, ref.ID)
	if err == nil {
		err = img.CheckNotStale(ref.Generation)
	}
	if err != nil {
		return err
	}
	complete := img.State == volume.Received
	if img.State == volume.Standby && img.Pairing != nil {
		if complete, err = journal.ShowsFinal(img); err != nil {
			return err
		}
	}
	if img.Ref() != ref || !complete {
		return volume.ErrPrecondition.Errorf("%s has no complete copy of generation %d of %s",
			r.pools.Node(), ref.Generation, ref.ID)
	}
	return img.CheckPresent()
}

// RefuseLate makes Receive refuse a move's copy that has been discarded, even if the discard came first.
func (r *Receiver) RefuseLate(ref volume.Ref) { r.discarded.Set(ref, nil, keepDiscarded) }

// Stop ends the transfer into an image, if there is one, and waits for it. The caller may hold the image's lock.
func (r *Receiver) Stop(id volume.ID, cause error) {
	r.transfers.Stop(id, cause)
	r.feeds.Stop(id, cause)
}

// Forget is Stop for an image that takes no transfer again, and drops what is known of it.
func (r *Receiver) Forget(id volume.ID, cause error) {
	r.Stop(id, cause)
	r.commits.Forget(id)
}

// Close stops every transfer, present and future.
func (r *Receiver) Close(cause error) {
	r.transfers.Close(cause)
	r.feeds.Close(cause)
}
