package integration

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
)

func ownerOf(t *testing.T, path string) volume.Owner {
	t.Helper()
	var stat unix.Stat_t
	require.NoError(t, unix.Stat(path, &stat))
	return volume.Owner{User: stat.Uid, Group: stat.Gid, Mode: stat.Mode & 0o7777}
}

// madeFrom asks for a volume like v with the contents of source.
func madeFrom(v sandbox.Volume, name string, source volume.ID) sandbox.Volume {
	v.Name, v.Source = v.Name+" "+name, source
	return v
}

func TestAllMistakesOfAClassAreReportedAtOnce(t *testing.T) {
	t.Parallel()
	d := newDriver(t)
	v := smallVolume(t, volume.Ext4)
	v.Parameters = map[string]string{"encrypt": "true", "mode": "0999", "user": "1", "User": "2", "mkfsOptions": "-b 1024"}
	_, err := d.Create(t.Context(), v)
	requireCode(t, codes.InvalidArgument, err,
		`invalid option "encrypt"`, `did you mean "encrypted"?`, `"0999" for option "mode"`, `"user" is given twice`, `"-b" could break`)
	d.RequireEmpty(t)
}

func TestSameClassSpelledDifferentlyNamesTheSameVolume(t *testing.T) {
	t.Parallel()
	d := newDriver(t)
	v := smallVolume(t, volume.Ext4)
	v.Parameters = map[string]string{"mode": "0750", "onDrain": "stay", "onNodeLoss": "recreate"}
	first := d.MustCreate(t, v)
	d.Crash(t)
	v.Parameters = map[string]string{"\tMODE\t": "750\n", "ondrain": "Stay", "OnNodeLoss": " Recreate", "encrypted": "False"}
	require.Equal(t, first.ID, d.MustCreate(t, v).ID)
	delete(v.Parameters, "\tMODE\t")
	_, err := d.Create(t.Context(), v)
	requireCode(t, codes.AlreadyExists, err)
}

func TestChangedPolicyIsDurableAndPassesToNoCopy(t *testing.T) {
	t.Parallel()
	d := newDriver(t)
	v := d.MustCreate(t, smallVolume(t, volume.Ext4))
	require.NoError(t, d.Mount(t.Context(), v))
	stay := map[string]string{"onDrain": "stay"}
	stays := func(v sandbox.Volume) bool {
		resp, err := d.Controller.ValidateVolumeCapabilities(t.Context(), &csi.ValidateVolumeCapabilitiesRequest{
			VolumeId: string(v.ID), VolumeCapabilities: []*csi.VolumeCapability{v.Capability()}, MutableParameters: stay,
		})
		require.NoError(t, err)
		return resp.GetConfirmed() != nil
	}
	require.False(t, stays(v))
	for range 2 {
		require.NoError(t, d.Modify(t.Context(), v, stay))
		d.Crash(t)
		require.True(t, stays(v))
	}
	require.Equal(t, v.ID, d.MustCreate(t, v).ID)

	snapshot, err := d.Snapshot(t.Context(), v, "snapshot")
	require.NoError(t, err)
	require.False(t, stays(d.MustCreate(t, madeFrom(v, "clone", v.ID))))
	require.False(t, stays(d.MustCreate(t, madeFrom(v, "restored", snapshot))))
	requireCode(t, codes.InvalidArgument, d.Modify(t.Context(), v, map[string]string{"provisioning": "thin"}), "belongs in the StorageClass")
	requireCode(t, codes.InvalidArgument, d.Modify(t.Context(), v, map[string]string{"pool": "other"}), "a standalone driver cannot move")
}

func TestStandaloneDriverRefusesAStandby(t *testing.T) {
	t.Parallel()
	d := newDriver(t)
	v := d.MustCreate(t, smallVolume(t, volume.Ext4))
	v.Parameters = map[string]string{"standby": "true"}
	requireCode(t, codes.InvalidArgument, d.Modify(t.Context(), v, v.Parameters), "needs a second node")
	_, err := d.Create(t.Context(), madeFrom(v, "another", ""))
	requireCode(t, codes.InvalidArgument, err, "needs a second node")
}

func TestOwnershipAppliesOnceAndNeverToACopy(t *testing.T) {
	framework.Slow(t)
	t.Parallel()
	for name, v := range map[string]sandbox.Volume{
		"ext4":      {Name: "ext4", Size: small, Parameters: map[string]string{}},
		"xfs":       {Name: "xfs", Size: small, Parameters: map[string]string{}, Format: volume.XFS},
		"encrypted": encryptedVolume("encrypted"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if name == "encrypted" {
				requireFscrypt(t)
			}
			d := newDriver(t)
			maps.Copy(v.Parameters, map[string]string{"user": "999", "group": "998", "mode": "2750"})
			v := d.MustMount(t, v)
			require.Equal(t, volume.Owner{User: 999, Group: 998, Mode: 0o2750}, ownerOf(t, v.Target))
			entries, err := os.ReadDir(v.Target)
			require.NoError(t, err)
			require.Empty(t, entries)

			// As kubelet does for fsGroup.
			changed := volume.Owner{User: 999, Group: 2000, Mode: 0o2770}
			require.NoError(t, unix.Chown(v.Target, -1, int(changed.Group)))
			require.NoError(t, unix.Chmod(v.Target, changed.Mode))
			d.Reboot(t)
			require.NoError(t, d.Mount(t.Context(), v))
			require.Equal(t, changed, ownerOf(t, v.Target))

			snapshot, err := d.Snapshot(t.Context(), v, "snapshot")
			require.NoError(t, err)
			v.Parameters["user"] = "1"
			for _, source := range []volume.ID{v.ID, snapshot} {
				require.Equal(t, changed, ownerOf(t, d.MustMount(t, madeFrom(v, string(source), source)).Target))
			}
		})
	}
}

func TestEveryAllowedMkfsOptionFormatsAndTheVolumeStillGrows(t *testing.T) {
	framework.Slow(t)
	t.Parallel()
	const uuid = "0c7a5a1e-3f0b-4d59-9c53-1b2f6f0e8a41"
	for _, c := range []struct {
		format  volume.Format
		options string
		// shown are patterns in the superblock's description.
		shown []string
	}{
		{volume.Ext4, "-E stride=16,stripe_width=64 -G 16", []string{`stride: +16\n`, `stripe width: +64\n`, `group size: +16\n`}},
		{volume.Ext4, "-I 2048 -J size=8 -L Data", []string{`Inode size:\s+2048\n`, `journal size: +8M\n`, `name: +Data\n`}},
		{volume.Ext4, "-N 1024 -m 50 -E stripe-width=8 -G 1", []string{`Inode count: +1024\n`, `Reserved block count: +8192\n`}},
		{volume.Ext4, "-i 4k -I 512 -m0.5 -G 4096", []string{`Inode count: +16384\n`}},
		{volume.Ext4, "-O large_dir,ea_inode -O inline_data", []string{`large_dir`, `ea_inode`, `inline_data`, `meta_bg`}},
		{volume.Ext4, "-q -F -b 4096 -O 64bit,metadata_csum -E nodiscard,lazy_itable_init=0,lazy_journal_init=1", nil},
		{volume.Ext4, "-T largefile4", []string{`Inode count: +16\n`}},
		{volume.Ext4, "-i 8k -T largefile", []string{`Inode count: +8192\n`}},
		{volume.Ext4, "-qFF -t ext4 -b 4k -O extent,^bigalloc -E lazy_itable_init -U " + uuid, []string{uuid}},
		{volume.XFS, "-fK -b size=4k -n ftype=1 -l lazy-count=1 -d noalign -m uuid=" + uuid, []string{uuid}},
		{volume.XFS, "-d extszinherit=16,cowextsize=16 -m inobtcount=1,rmapbt=0 -i sparse=1", nil},
		{volume.XFS, "-L Data -d agcount=2 -i size=1024,maxpct=10", []string{`fname = "Data`, `agcount = 2\n`, `inodesize = 1024\n`, `imax_pct = 10\n`}},
		{volume.XFS, "-d su=64k,sw=2 -l su=32k -m reflink=0", []string{`\nunit = 16\n`, `width = 32\n`, `logsunit = 32768\n`}},
		{volume.XFS, "-d sunit=128,swidth=256 -l sunit=64 -m reflink=1", []string{`\nunit = 16\n`, `logsunit = 32768\n`}},
		{volume.XFS, "-d agsize=128m -l size=80m -n size=8k", []string{`agblocks = 32768\n`, `logblocks = 20480\n`, `dirblklog = 1\n`}},
		{volume.XFS, "-q -f -K -b size=4096 -s size=4096 -m crc=1,finobt=1,bigtime=1", nil},
	} {
		t.Run(string(c.format)+" "+c.options, func(t *testing.T) {
			t.Parallel()
			d := newDriver(t)
			v := sandbox.Volume{Name: "tuned", Size: 64 * volume.MiB, Format: c.format, Parameters: map[string]string{"mkfsOptions": c.options}}
			describe := []string{"dumpe2fs", "-h"}
			if c.format == volume.XFS {
				v.Size, describe = volume.GiB, []string{"xfs_db", "-r", "-c", "sb 0", "-c", "print"}
			}
			v = atRest(t, d, v)
			superblock := run(t, describe[0], append(describe[1:], d.ImagePath(v.ID))...)
			for _, pattern := range c.shown {
				require.Regexp(t, pattern, superblock)
			}
			requireGrowsAtStage(t, d, v, 3*volume.GiB)
			requireData(t, v)
		})
	}
}

// requireGrowsAtStage grows a volume that is at rest, and leaves it published.
func requireGrowsAtStage(t *testing.T, d framework.Standalone, v sandbox.Volume, size volume.Bytes) {
	t.Helper()
	v, err := d.Grow(t.Context(), v, size)
	require.NoError(t, err)
	require.NoError(t, d.Mount(t.Context(), v))
	stat := statfs(t, v.Target)
	require.Greater(t, volume.Bytes(stat.Blocks)*volume.Bytes(stat.Frsize), size*3/4)
}

func TestMkfsOptionsThatDoNotSuitTheVolumeAreBlamedAtStage(t *testing.T) {
	t.Parallel()
	d := newDriver(t)
	for format, options := range map[volume.Format]string{volume.Ext4: "-J size=64", volume.XFS: "-d su=64k"} {
		v := d.MustCreate(t, sandbox.Volume{Name: options, Size: small, Format: format, Parameters: map[string]string{"mkfsOptions": options}})
		requireCode(t, codes.InvalidArgument, d.Stage(t.Context(), v), "mkfsOptions", options)
		destroy(t, d, v)
	}
	d.RequireEmpty(t)
}

func TestExt4HasAsManyInodesAsPlainMkfsGives(t *testing.T) {
	t.Parallel()
	d := newDriver(t)
	for _, size := range []volume.Bytes{small, 256 * volume.MiB, 511 * volume.MiB, 512 * volume.MiB, volume.GiB} {
		plain := filepath.Join(d.Dir, "plain")
		run(t, "mkfs.ext4", "-q", plain, fmt.Sprintf("%dk", size/volume.KiB))
		_, count, _ := strings.Cut(run(t, "dumpe2fs", "-h", plain), "Inode count:")
		want, err := strconv.Atoi(strings.Fields(count)[0])
		require.NoError(t, errors.Join(err, os.Remove(plain)))

		v := d.MustMount(t, sandbox.Volume{Name: size.String(), Size: size})
		require.InEpsilon(t, want, statfs(t, v.Target).Files, 0.01, size)
	}
}

func TestFilesystemsAndPoolsAreNamedAsPeopleWriteThem(t *testing.T) {
	t.Parallel()
	dir := framework.Dir(t)
	disk := framework.Disk(t, dir, "disk", sandbox.Ext4Disk, 2*volume.GiB)
	d := framework.StandaloneOn(t, dir, disk+"/a", "--pool", " Fast = "+disk+"/b , Reserve = 1 gib,")
	require.FileExists(t, disk+"/b/pool.json")
	require.Less(t, room(t, d, inPool("fast")), volume.GiB)

	// The provisioner copies the key fsType into the capability, and passes it on as well.
	parameters := map[string]string{"fsType": "XFS", "pool": "FAST"}
	require.Positive(t, room(t, d, parameters))
	v := d.MustMount(t, sandbox.Volume{Name: "v", Size: small, Format: " XFS", Parameters: parameters})
	require.EqualValues(t, unix.XFS_SUPER_MAGIC, statfs(t, v.Target).Type)
	d.MustCreate(t, sandbox.Volume{Name: "block", Size: small, Format: volume.Block, Parameters: parameters})
	_, err := d.Create(t.Context(), sandbox.Volume{Name: "other", Size: small, Format: volume.Ext4, Parameters: parameters})
	requireCode(t, codes.InvalidArgument, err, `"XFS" for option "fsType"`, "asks for ext4")
}
