package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/linux/extent"
	"github.com/satchel-csi/satchel/internal/peer"
	"github.com/satchel-csi/satchel/internal/peer/pki"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
)

const (
	diskSize = 4 * volume.GiB
	patience = 2 * time.Minute
	poll     = 2 * time.Millisecond
)

// raceOrPanic finds such a report in a log, with what follows it. It takes no letters inside a random id for one.
var raceOrPanic = regexp.MustCompile(`(DATA RACE|\bpanic).*(\n.*){0,60}`)

// world is two nodes, and a model of what they must hold.
type world struct {
	t   require.TestingT
	ctx context.Context
	dir string

	// One node's pool has reflinks, and the other's has none.
	ext4, xfs *node
	injector  *injector
	// hashesOnly applies to the nodes that start from now on.
	hashesOnly bool
	// needsBPF has the nodes restarted after a fault that may have taken their eBPF away.
	needsBPF bool
	// meddle, if set, runs before each step of a node.
	meddle atomic.Pointer[func(step)]

	cert, key  []byte
	controller pki.Identity

	random *rand.Rand
	images []*image
	named  int
	// bucket is nil in a world that takes no backups.
	bucket *bucket
	// settling is how long the nodes' background work may keep them from matching the model.
	settling time.Duration
	// buffer takes what is read from a volume.
	buffer []byte
	// scribblers are the writers that run just now.
	scribblers map[*image]*scribbler
	// doing says where a failure came.
	doing string
}

func newWorld(t *testing.T, seed uint64) *world {
	t.Helper()
	framework.Require(t, "mkfs.ext4", "mkfs.xfs", "e2fsck", "xfs_repair", "debugfs")
	w := &world{t: t, ctx: t.Context(), dir: framework.Dir(t), injector: newInjector(), random: rand.New(rand.NewPCG(seed, 0))}
	w.scribblers, w.hashesOnly = map[*image]*scribbler{}, *hashesOnly
	// A kill loses nothing that a disk would keep, so the pools' disks may as well be quick.
	require.NoError(t, unix.Mount("tmpfs", w.dir, "tmpfs", 0, ""))
	buffer, free, err := extent.NewBuffer(agedSpan)
	require.NoError(t, err)
	t.Cleanup(free)
	w.buffer = buffer
	w.cert, w.key, err = pki.GenerateAuthority()
	require.NoError(t, err)
	authority, err := pki.LoadAuthority(w.cert, w.key)
	require.NoError(t, err)
	require.NoError(t, authority.Certify(&w.controller, pki.Controller, pki.DefaultLifetime))

	t.Cleanup(func() {
		for img := range w.scribblers {
			w.stopScribbling(img)
		}
		w.injector.removeIdleLoops()
		if t.Failed() {
			t.Log("the failure came during:", w.doing)
		}
	})
	w.ext4, w.xfs = w.newNode(t, sandbox.Ext4Disk), w.newNode(t, sandbox.XFSDisk)
	// Nothing depends on the first contents of a pool's spare block.
	w.injector.forgetUnsynced()
	return w
}

func (w *world) newNode(t *testing.T, disk sandbox.DiskFormat) *node {
	t.Helper()
	n := &node{name: volume.NodeName("on-" + disk), disk: disk}
	n.Client = &sandbox.Client{Dir: filepath.Join(w.dir, string(n.name))}
	n.peer = peer.NewClient(&w.controller, n.name, framework.FreeAddress(t))
	framework.Disk(t, n.Dir, "pool", disk, diskSize)
	t.Cleanup(func() {
		n.stop()
		w.thawAll(n) // or an unmount could wait for ever
		log := n.log()
		assert.Empty(t, raceOrPanic.FindString(log), "%s raced or panicked", n.name)
		if t.Failed() {
			t.Logf("the end of %s's log:\n%s", n.name, log[max(0, len(log)-3<<10):])
		}
	})
	w.start(n)
	n.free = w.status(n).Free
	return n
}

func (w *world) nodes() []*node { return []*node{w.ext4, w.xfs} }

func (w *world) other(n *node) *node {
	if n == w.ext4 {
		return w.xfs
	}
	return w.ext4
}

func (w *world) status(n *node) volume.PoolStatus {
	status, err := n.peer.Status(w.ctx)
	require.NoError(w.t, err)
	return status.Pools[0]
}

// revive starts the nodes that were killed.
func (w *world) revive() {
	for _, n := range w.nodes() {
		if n.killed.Load() {
			n.stop()
			w.start(n)
		}
	}
}

// checkAlive ends a wait for background work, which a node that was killed would never finish.
func (w *world) checkAlive() error {
	for _, n := range w.nodes() {
		if n.killed.Load() {
			return fmt.Errorf("%s was killed", n.name)
		}
	}
	return nil
}

// operation is what an orchestrator asks for, and repeats until it succeeds.
type operation struct {
	name string
	// subject is the image that it makes, changes or removes.
	subject *image
	request func(context.Context) error
	// done brings the model up to date.
	done func()
	// afterwards, if set, makes further checks once the model has been compared with the nodes.
	afterwards func()
	// deletes is set if the subject's data may go.
	deletes bool
	// transfers is set if it sends an image. Each transfer that has failed reports that once.
	transfers bool
	// supersedes is set for a failover, which makes a copy live before the old one has heard of it.
	supersedes bool
}

// try makes a request. A node may answer that its own background work has kept an image's lock for too long, as a copy
// does that it resumes on a starved machine. Every caller then asks again. A lock that has leaked outlasts the patience.
func (w *world) try(op operation) error {
	ctx, cancel := context.WithTimeout(w.ctx, patience)
	defer cancel()
	for {
		if err := op.request(ctx); err == nil || ctx.Err() != nil || !strings.Contains(err.Error(), "another operation on") {
			return err
		}
	}
}

// do carries out an operation that meets no fault, and returns its subject.
func (w *world) do(op operation) *image {
	require.NoError(w.t, w.try(op), op.name)
	op.done()
	return op.subject
}

// endure carries out an operation in spite of a fault. It returns the step that met the fault, or nil.
func (w *world) endure(op operation, p plan) *step {
	w.doing = fmt.Sprintf("%s, with %s at step %d", op.name, p.fault, p.nth)
	w.injector.arm(p)
	err := w.try(op)
	hit := w.injector.disarm()
	if hit == nil {
		require.NoError(w.t, err)
	} else {
		w.doing += ": " + hit.String()
	}
	if err != nil && p.fault != kill {
		w.requireClear(err, p.fault, *hit)
	}
	// After one kind of error the nodes go on with what they remember, and after the other with what is on disk.
	// Pins that could not be removed are left for the next start.
	if hit != nil && (p.fault == noSpace || hit.removesPins() || (w.needsBPF && hit.usesBPF())) {
		w.ext4.kill()
		w.xfs.kill()
	}
	w.converge(op, err)
	return hit
}

// converge restarts what was killed, and repeats a request that has failed.
func (w *world) converge(op operation, err error) {
	w.revive()
	if err != nil {
		w.requireRules(op)
		if err = w.try(op); op.transfers && errors.Is(err, volume.ErrUnavailable) {
			err = w.try(op)
		}
		require.NoError(w.t, err, "the repeated request")
	}
	require.NoError(w.t, w.injector.checkSynced(w.isBeingFed))
	op.done()
	w.requireModel()
	if op.afterwards != nil {
		op.afterwards()
	}
	w.injector.removeIdleLoops()
}

// requireClear checks that an error names its cause, and blames neither the request nor the data.
func (w *world) requireClear(err error, f fault, hit step) {
	switch {
	case hit.action == probes:
		require.ErrorContains(w.t, err, "has stopped after an error")
	case hit.usesBPF() && strings.Contains(err.Error(), "its writes leave no gap"):
		// The node has logged the fault and gone on without tracking, and refuses the copy as any such node does.
	case hit.program == "":
		require.ErrorContains(w.t, err, f.errno().Error())
	}
	code := status.Code(err)
	switch {
	case errors.Is(err, volume.ErrNoRoom), code == codes.OutOfRange && strings.Contains(err.Error(), "cannot grow"):
		code = codes.ResourceExhausted
	case errors.Is(err, volume.ErrUnavailable):
		code = codes.Unavailable
	}
	want := codes.Unavailable
	if f == noSpace {
		want = codes.ResourceExhausted
	}
	if strings.Contains(err.Error(), "could not grow") {
		want = codes.FailedPrecondition
	}
	if !hit.inPool() || !strings.Contains(strings.ToLower(err.Error()), f.errno().Error()) {
		require.Contains(w.t, []codes.Code{want, codes.Internal, codes.Unknown, codes.FailedPrecondition}, code, "%v", err)
		return
	}
	require.Equal(w.t, want.String(), code.String(), "%v", err)
	require.ErrorContains(w.t, err, `pool "default" on on-`)
}
