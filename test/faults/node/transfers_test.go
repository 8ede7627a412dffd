package faults

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/satchel-csi/satchel/internal/volume"
)

// decision is how the controller ends a move whose copy is complete.
type decision string

const (
	commit decision = "commit"
	abort  decision = "abort"
)

// move gives the controller's requests. Like the controller, it remembers only
// whether the workload has stopped and whether the move is decided. The move of a volume that has a standby is a handover.
func (w *world) move(img *image, decided decision) operation {
	from, to, ref := img.home, w.other(img.home), img.ref()
	next := ref
	next.Generation++
	var caughtUp, decisionMade, refilled bool

	sendUntil := from.sendUntil
	if img.standby != nil {
		sendUntil = func(ctx context.Context, send volume.SendRequest, phase volume.SendPhase) error {
			return w.pursue(ctx, img, func() (bool, error) {
				progress, err := from.peer.Send(ctx, send)
				return err == nil && progress.Phase == phase, err
			})
		}
	}
	transfer := func(ctx context.Context) error {
		offer, err := from.peer.Offer(ctx, ref)
		if err != nil {
			return err
		}
		if err := to.peer.Receive(ctx, offer); err != nil {
			return err
		}
		send := volume.SendRequest{Source: img.ID, Target: ref, To: to.name, Address: to.peer.Address}
		if !caughtUp {
			if err := sendUntil(ctx, send, volume.SendCaughtUp); err != nil {
				return err
			}
			if caughtUp = true; img.mounted {
				w.stopScribbling(img)
				w.write(img) // for the last difference
			}
		}
		if img.mounted {
			// The source unstages a plain filesystem by itself.
			stop := from.Unpublish
			if img.Format == volume.Block || img.Secrets != nil {
				stop = from.Unmount
			}
			if err := stop(ctx, img.Volume); err != nil {
				return err
			}
			// As kubelet's retries would, this tells a restarted source where the volume is staged.
			if img.Format != volume.Block && img.Secrets == nil {
				_ = from.Stage(ctx, img.Volume)
			}
		}
		send.Final = true
		if err := sendUntil(ctx, send, volume.SendComplete); err != nil {
			return err
		}
		return to.peer.CheckArrived(ctx, ref)
	}

	return operation{
		name: fmt.Sprintf("move %s, and %s", img, decided), subject: img, transfers: true,
		request: func(ctx context.Context) error {
			if !decisionMade {
				if err := transfer(ctx); err != nil {
					return err
				}
				decisionMade = true
			}
			if decided == abort {
				if err := from.peer.Unseal(ctx, next); err != nil {
					return err
				}
				if img.standby != nil {
					return tell(ctx, from, to, img.ID, img.epoch)
				}
				return to.peer.Discard(ctx, ref)
			}
			if _, err := to.peer.Activate(ctx, volume.ActivateRequest{Target: ref, Generation: next.Generation}); err != nil {
				return err
			}
			if img.standby == nil {
				return from.peer.Discard(ctx, ref)
			}
			err := tell(ctx, to, from, img.ID, img.epoch+1)
			// A source that could not note its base is refused as the standby, and the controller replaces it.
			if !errors.Is(err, volume.ErrConflict) || !w.injector.struck(setsAttribute) {
				return err
			}
			if err := from.peer.Discard(ctx, ref); err != nil {
				return err
			}
			refilled = true
			return tell(ctx, to, from, img.ID, img.epoch+1)
		},
		done: func() {
			if img.generation, img.mounted = next.Generation, false; decided == commit {
				w.place(img, to)
			}
			if img.standby == nil {
				return
			}
			// Either way, the standby has all that was written, unless it has begun anew.
			if img.standby.history = (&history{}); refilled {
				img.standby.history = nil
			}
			if decided == commit {
				img.epoch, img.promoted = img.epoch+1, true
			}
		},
	}
}

// cloneAcross gives the controller's requests for a clone or a restore on the other node.
func (w *world) cloneAcross(source *image) operation {
	from, to := source.home, w.other(source.home)
	img := w.describeCopy(source, volume.KindVolume, to)
	op := w.making("fetch", img, func(ctx context.Context) error {
		if have, err := to.peer.Get(ctx, img.ID); have.State.Serving() || (err != nil && !errors.Is(err, volume.ErrNotFound)) {
			return err
		}
		original, err := from.peer.Get(ctx, source.ID)
		if err != nil {
			return err
		}
		want := volume.Image{ID: img.ID, Name: img.Name, Spec: original.Spec, Generation: img.generation, Source: source.ID}
		if img.isThick() {
			want.Spec.Provisioning = volume.Thick
		}
		if err := to.peer.Receive(ctx, volume.ReceiveRequest{Image: want, From: from.name, FixedSize: true, Promise: img.Size}); err != nil {
			return err
		}
		if err := from.sendUntil(ctx, volume.SendRequest{Source: source.ID, Target: img.ref(), To: to.name, Address: to.peer.Address}, volume.SendComplete); err != nil {
			return err
		}
		_, err = to.peer.Activate(ctx, volume.ActivateRequest{Target: img.ref(), Generation: img.generation})
		return err
	})
	op.name, op.transfers = fmt.Sprint(op.name, " from ", source), true
	return op
}

func (n *node) sendUntil(ctx context.Context, send volume.SendRequest, phase volume.SendPhase) error {
	for ; ; time.Sleep(poll) {
		if progress, err := n.peer.Send(ctx, send); err != nil || progress.Phase == phase {
			return err
		}
	}
}
