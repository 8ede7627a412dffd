// Package store puts the parts of one node's storage together. It has no logic of its own.
package store

import (
	"cmp"
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/satchel-csi/satchel/internal/logs"
	"github.com/satchel-csi/satchel/internal/replication"
	"github.com/satchel-csi/satchel/internal/replication/bucket"
	"github.com/satchel-csi/satchel/internal/replication/remote"
	"github.com/satchel-csi/satchel/internal/replication/standby"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/storage/changes"
	"github.com/satchel-csi/satchel/internal/storage/device"
	"github.com/satchel-csi/satchel/internal/storage/leasing"
	"github.com/satchel-csi/satchel/internal/storage/maintain"
	"github.com/satchel-csi/satchel/internal/storage/mount"
	"github.com/satchel-csi/satchel/internal/storage/pool"
	"github.com/satchel-csi/satchel/internal/storage/provision"
	"github.com/satchel-csi/satchel/internal/storage/throttle"
	"github.com/satchel-csi/satchel/internal/volume"
)

// Config describes a node.
type Config struct {
	Node  volume.NodeName
	Pools []pool.Config
	// MaxFreeze bounds the time for which a copy stops a volume's writes. Zero means mount.DefaultMaxFreeze.
	MaxFreeze time.Duration
	// ScrubEvery is the time between two comparisons of a volume with its standby. Zero means a week.
	ScrubEvery time.Duration
	// CgroupDir is where the node's cgroups are. If it is empty they are left alone, and no I/O limit is enforced.
	CgroupDir string
	Tracking
	Network
	Witnesses
	Backups bucket.Timing
	// Vet, if set, may refuse a pool before it is opened. The store then runs
	// without that pool, as it does without one that fails to open. If Vet is nil,
	// every pool must open.
	Vet storage.Vet
}

// Tracking is how a store finds what has changed in an image.
type Tracking = changes.Config

// Network is how a store sends images to other nodes.
type Network = remote.Network

// Witnesses grant the leases of a store's volumes.
type Witnesses = leasing.Witnesses

// Store is one node's storage, with a part for each job.
type Store struct {
	*storage.Pools
	*provision.Provisioner
	*provision.Ownership
	*mount.Mounter
	*maintain.Monitor
	*maintain.Trimmer
	*remote.Sender
	*remote.Receiver
	*leasing.Witness
	*standby.Protector
	*bucket.Gateway
	*bucket.Uploader
	*bucket.Restorer

	Copies   *replication.Engine
	Changes  *changes.Tracker
	Leases   *leasing.Owner
	Throttle *throttle.Throttle

	failedWrites *device.FailedWrites
}

// Open opens and locks the pools, and takes up what the last process left: frozen volumes and unfinished copies.
func Open(ctx context.Context, config Config) (*Store, error) {
	pools, err := storage.Open(ctx, config.Node, config.Pools, config.Vet)
	if err != nil {
		return nil, err
	}
	s := &Store{Pools: pools, failedWrites: device.WatchWrites(ctx), Throttle: throttle.New(pools, config.CgroupDir)}
	// This ends the last process's lifts and stalls, and finds the devices whose limits a fence must lift.
	if err := s.Throttle.Reconcile(); err != nil {
		logs.From(ctx).Warn("cannot check the volumes' I/O limits", zap.Error(err))
	}
	mount.ThawLeftovers(ctx, pools, s.Throttle)
	s.Changes = changes.Open(ctx, config.Tracking, pools)
	freezer := mount.Freezer{Limit: cmp.Or(config.MaxFreeze, mount.DefaultMaxFreeze), Throttle: s.Throttle}
	s.Mounter = mount.New(pools, s.failedWrites, s.Changes, freezer)
	s.Witness, s.Leases = leasing.NewWitness(pools), leasing.NewOwner(pools, config.Witnesses, s.Throttle)
	s.AwaitLease = s.Leases.Await
	s.Leases.Start(ctx) // before anything that can take long
	s.Copies = replication.New(pools, s.Mounter, s.Changes, freezer)
	s.Sender = remote.NewSender(pools, s.Copies, config.Network)
	s.Receiver = remote.NewReceiver(pools, config.Network)
	s.Monitor = maintain.NewMonitor(pools, s.failedWrites, s.Throttle)
	s.Trimmer = maintain.NewTrimmer(pools, s.Copies, s.Throttle)
	s.Gateway = bucket.NewGateway(config.Backups)
	s.Uploader, s.Restorer = bucket.NewUploader(ctx, pools, s.Copies, s.Gateway), bucket.NewRestorer(pools, s.Gateway)
	s.Ownership = provision.NewOwnership(pools, s.Copies, s.Receiver, s.Restorer)
	s.Provisioner = provision.New(ctx, pools, s.Mounter, s.Throttle, s.Copies, s.Receiver, s.Restorer)
	s.Protector = standby.NewProtector(pools, s.Copies, s.Sender, s.Leases, config.ScrubEvery)
	s.HandedOver = s.Copies.Inherit
	s.Leases.ReportLags(s.Copies.LagOf)
	s.SettleStandbys(ctx)
	s.ResumeMirrors(ctx)
	return s, nil
}

// StopCopies interrupts the background copies, and thaws what they froze. The next Open resumes them.
func (s *Store) StopCopies() {
	cause := volume.ErrUnavailable.Errorf("the driver on %s is stopping: the copy resumes when it is back", s.Node())
	s.StopGroups(cause)
	s.StopUploads(cause)
	s.StopRestores(cause)
	s.Copies.Close(cause)
	s.Receiver.Close(cause)
}

// Close stops the copies and unlocks the pools. Volumes stay attached and mounted.
func (s *Store) Close() {
	s.StopCopies()
	s.Leases.Close()
	s.Changes.Close()
	s.failedWrites.Close()
	s.Pools.Close()
}
