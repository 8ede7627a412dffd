package integration

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
)

func TestCopiesOfAVolumeInUseHoldAllThatWasAcknowledged(t *testing.T) {
	framework.Slow(t)
	t.Parallel()
	for _, disk := range poolDisks {
		t.Run(string(disk)+" pool", func(t *testing.T) {
			t.Parallel()
			d := framework.NewStandalone(t, disk, 4*volume.GiB)
			for _, format := range formats {
				t.Run(string(format), func(t *testing.T) {
					for _, provisioning := range []string{"thin", "thick"} {
						t.Run(provisioning, func(t *testing.T) {
							v := d.MustMount(t, sandbox.Volume{Name: t.Name(), Size: roomy, Format: format, Parameters: map[string]string{"provisioning": provisioning}})
							writer := startWriter(t, v)
							acknowledged := writer.Acknowledged()
							snapshot := mustSnapshot(t, d, v, t.Name())
							requireFaithful(t, d, copyFrom(snapshot, v, "restore"), acknowledged)
							requireFaithful(t, d, copyFrom(v.ID, v, "clone"), writer.Acknowledged())

							require.NoError(t, writer.Stop())
							require.NoError(t, d.DeleteSnapshot(t.Context(), snapshot))
							destroy(t, d, v)
						})
					}
				})
			}
			d.RequireEmpty(t)
		})
	}
}

func TestSnapshotKeepsItsMomentAndOutlivesItsSource(t *testing.T) {
	t.Parallel()
	for _, disk := range poolDisks {
		t.Run(string(disk)+" pool", func(t *testing.T) {
			t.Parallel()
			d := framework.NewStandalone(t, disk, volume.GiB)
			v := d.MustMount(t, smallVolume(t, volume.Ext4))
			writeData(t, v)
			snapshot := mustSnapshot(t, d, v, "snapshot")
			require.NoError(t, writeAt(dataPath(v), noise("later", dataSize), 0))
			require.Equal(t, snapshot, mustSnapshot(t, d, v, "snapshot"))
			destroy(t, d, v)
			d.Crash(t)
			require.Equal(t, snapshot, mustSnapshot(t, d, v, "snapshot"))

			restored := d.MustMount(t, copyFrom(snapshot, v, "restore"))
			require.NoError(t, d.DeleteSnapshot(t.Context(), snapshot))
			requireDataOf(t, v, restored)
			destroy(t, d, restored)
			d.RequireEmpty(t)
		})
	}
}

func TestSnapshotHoldsWritesThatWereNeverSynced(t *testing.T) {
	t.Parallel()
	for _, disk := range poolDisks {
		t.Run(string(disk)+" pool", func(t *testing.T) {
			t.Parallel()
			d := framework.NewStandalone(t, disk, volume.GiB)
			v := d.MustMount(t, smallVolume(t, volume.Ext4))
			require.NoError(t, os.WriteFile(dataPath(v), noise(v.Name, dataSize), 0o600))
			requireDataOf(t, v, d.MustMount(t, copyFrom(mustSnapshot(t, d, v, "snapshot"), v, "restore")))
		})
	}
}

func TestVolumeStagedReadOnlyCanBeCopied(t *testing.T) {
	t.Parallel()
	d := newDriver(t)
	for _, format := range filesystems {
		t.Run(string(format), func(t *testing.T) {
			v := atRest(t, d, smallVolume(t, format))
			v.MountFlags = []string{"ro"}
			require.NoError(t, d.Mount(t.Context(), v))
			requireDataOf(t, v, d.MustMount(t, copyFrom(v.ID, v, "clone")))
			require.True(t, mountsAt(t, v.Staging)[0].ReadOnly)
			destroy(t, d, v)
		})
	}
}

func TestBlockVolumeThatIsBeingWrittenIsRefusedWithoutTrackingOrReflinks(t *testing.T) {
	t.Parallel()
	drivers := map[string]func(*testing.T) framework.Standalone{
		"ext4":                  func(t *testing.T) framework.Standalone { t.Helper(); return newDriver(t, hashesOnly) },
		"XFS made without them": newDriverOnPlainXFS,
	}
	for name, start := range drivers {
		t.Run(name, func(t *testing.T) {
			d := start(t)
			v := d.MustMount(t, sandbox.Volume{Name: t.Name(), Size: roomy, Format: volume.Block})
			writer := startWriter(t, v)
			gate := holdWhileFrozen(t, d, v, writer) // only for its waits, since nothing can freeze this volume
			_, err := d.Snapshot(t.Context(), v, "snapshot")
			requireCode(t, codes.FailedPrecondition, err, "cannot be frozen", "XFS pool")
			_, err = d.Create(t.Context(), copyFrom(v.ID, v, "clone"))
			requireCode(t, codes.FailedPrecondition, err, "cannot be frozen", "XFS pool")

			gate.open()
			require.NoError(t, writer.Stop())
			require.NoError(t, d.Unmount(t.Context(), v))
			requireFaithful(t, d, copyFrom(mustSnapshot(t, d, v, "snapshot"), v, "restore"), writer.Acknowledged())
		})
	}
}

func newDriverOnPlainXFS(t *testing.T) framework.Standalone {
	t.Helper()
	dir := framework.Dir(t)
	disk, pool := filepath.Join(dir, "disk"), filepath.Join(dir, "pool")
	require.NoError(t, os.Mkdir(pool, 0o750))
	run(t, "mkfs.xfs", "-q", "-m", "reflink=0", "-s", "size=4096", "-d", "file,size=512m,name="+disk)
	run(t, "mount", "-t", "xfs", attach(t, disk).Path(), pool)
	t.Cleanup(func() { require.NoError(t, sandbox.Release(dir)) })
	return framework.StandaloneOn(t, dir, pool, hashesOnly)
}

func TestSnapshotsArePagedAndFiltered(t *testing.T) {
	t.Parallel()
	d := newDriver(t)
	one, other := d.MustCreate(t, sandbox.Volume{Name: "one", Size: small}), d.MustCreate(t, sandbox.Volume{Name: "other", Size: small})
	var ofOne []volume.ID
	for i := range 5 {
		ofOne = append(ofOne, mustSnapshot(t, d, one, strconv.Itoa(i)))
	}
	slices.Sort(ofOne)
	ofOther := mustSnapshot(t, d, other, "other")

	for name, c := range map[string]struct {
		req  *csi.ListSnapshotsRequest
		want []volume.ID
	}{
		"all":              {&csi.ListSnapshotsRequest{}, append([]volume.ID{ofOther}, ofOne...)},
		"by source":        {&csi.ListSnapshotsRequest{SourceVolumeId: string(one.ID)}, ofOne},
		"by id":            {&csi.ListSnapshotsRequest{SnapshotId: string(ofOther)}, []volume.ID{ofOther}},
		"by both":          {&csi.ListSnapshotsRequest{SnapshotId: string(ofOther), SourceVolumeId: string(one.ID)}, nil},
		"by an id of none": {&csi.ListSnapshotsRequest{SnapshotId: "none"}, nil},
	} {
		ids, next := listSnapshots(t, d, c.req)
		require.ElementsMatch(t, c.want, ids, name)
		require.Empty(t, next, name)
	}

	// Deleting the snapshot that a token names loses nothing.
	var paged []volume.ID
	req := &csi.ListSnapshotsRequest{SourceVolumeId: string(one.ID), MaxEntries: 2}
	for _, want := range []int{2, 2, 1} {
		var ids []volume.ID
		ids, req.StartingToken = listSnapshots(t, d, req)
		require.Len(t, ids, want)
		require.NoError(t, d.DeleteSnapshot(t.Context(), ids[want-1]))
		paged = append(paged, ids...)
	}
	require.Equal(t, ofOne, paged)
	require.Empty(t, req.GetStartingToken())
	_, err := d.Controller.ListSnapshots(t.Context(), &csi.ListSnapshotsRequest{StartingToken: "none"})
	requireCode(t, codes.Aborted, err)
}

func TestSnapshotIsDescribedAndNeverTakenForAVolume(t *testing.T) {
	t.Parallel()
	d := newDriver(t)
	v, other := d.MustCreate(t, smallVolume(t, volume.Ext4)), d.MustCreate(t, sandbox.Volume{Name: "other", Size: small})
	before := time.Now()
	id := mustSnapshot(t, d, v, "snapshot")
	get := &csi.GetSnapshotRequest{SnapshotId: string(id)}
	resp, err := d.Controller.GetSnapshot(t.Context(), get)
	require.NoError(t, err)
	require.Equal(t, string(v.ID), resp.GetSnapshot().GetSourceVolumeId())
	require.Equal(t, int64(v.Size), resp.GetSnapshot().GetSizeBytes())
	require.True(t, resp.GetSnapshot().GetReadyToUse())
	require.WithinRange(t, resp.GetSnapshot().GetCreationTime().AsTime(), before, time.Now())

	_, err = d.Snapshot(t.Context(), other, "snapshot")
	requireCode(t, codes.AlreadyExists, err)
	mistaken := v
	mistaken.ID = id
	requireCode(t, codes.NotFound, d.Stage(t.Context(), mistaken))
	require.NoError(t, d.Delete(t.Context(), mistaken))
	require.FileExists(t, d.ImagePath(id))

	require.NoError(t, d.DeleteSnapshot(t.Context(), id))
	require.NoError(t, d.DeleteSnapshot(t.Context(), id))
	_, err = d.Controller.GetSnapshot(t.Context(), get)
	requireCode(t, codes.NotFound, err)
}

// The provisioner refuses to restore into a claim that asks for less than the snapshot's size.
func TestSnapshotIsNoLargerThanItsSourcesClaimAndRestoresAtThatSize(t *testing.T) {
	framework.Slow(t)
	t.Parallel()
	d := framework.NewStandalone(t, sandbox.XFSDisk, 8*volume.GiB)
	for name, c := range map[string]struct {
		format         volume.Format
		created, grown volume.Bytes
	}{
		"1G":                    {created: 1e9},
		"1Gi":                   {created: volume.GiB},
		"1.1Gi":                 {created: 1_181_116_007},
		"below ext4's smallest": {created: volume.MiB},
		"below XFS's smallest":  {format: volume.XFS, created: 100 * volume.MiB},
		"grown to 2G":           {created: 1e9, grown: 2e9},
		"grown to 1Gi":          {created: 1e9, grown: volume.GiB},
		"grown to an odd size":  {created: volume.MiB, grown: volume.GiB - 1},
	} {
		t.Run(name, func(t *testing.T) {
			v := atRest(t, d, sandbox.Volume{Name: name, Size: c.created, Format: c.format})
			asked := max(c.created, c.grown)
			v, err := d.Grow(t.Context(), v, asked)
			require.NoError(t, err)
			require.Zero(t, v.Size%volume.SectorSize)
			d.Crash(t)

			id := mustSnapshot(t, d, v, name)
			resp, err := d.Controller.GetSnapshot(t.Context(), &csi.GetSnapshotRequest{SnapshotId: string(id)})
			require.NoError(t, err)
			require.EqualValues(t, asked, resp.GetSnapshot().GetSizeBytes())
			restored := d.MustMount(t, sandbox.Volume{Name: "restored", Size: asked, Format: c.format, Source: id})
			require.Equal(t, v.Size, restored.Size)
			requireDataOf(t, v, restored)

			destroy(t, d, restored)
			destroy(t, d, v)
			require.NoError(t, d.DeleteSnapshot(t.Context(), id))
		})
	}
}
