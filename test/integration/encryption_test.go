package integration

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/linux/filesystem"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
)

const firstPassphrase, secondPassphrase = "open-sesame-first", "open-barley-second"

func encryptedVolume(name string) sandbox.Volume {
	return withPassphrases(sandbox.Volume{Name: name, Size: small, Parameters: map[string]string{"encrypted": "True"}}, firstPassphrase, "")
}

// requireFscrypt skips a test on a kernel without it. In CI it fails it.
func requireFscrypt(t *testing.T) {
	t.Helper()
	if framework.Require(t); !filesystem.CanEncrypt() {
		framework.Needs(t, errors.New("this kernel lacks fscrypt"))
	}
}

func withPassphrases(v sandbox.Volume, current, previous string) sandbox.Volume {
	v.Secrets = map[string]string{"passphrase": current, "previousPassphrase": previous}
	return v
}

func TestContentsAndNamesAreUnreadableInImageAndSnapshot(t *testing.T) {
	t.Parallel()
	requireFscrypt(t)
	const name, text = "a-telling-name", "a telling text"
	d := newDriver(t)
	// The plain volume proves that the search would find them.
	for _, v := range []sandbox.Volume{encryptedVolume("encrypted"), {Name: "plain", Size: small, Parameters: map[string]string{}}} {
		// Small files and links are where ext4 may keep contents in the inode.
		v.Parameters["mkfsOptions"] = "-O inline_data"
		v = d.MustMount(t, v)
		require.NoError(t, os.Mkdir(filepath.Join(v.Target, name), 0o700))
		require.NoError(t, os.Symlink(text, filepath.Join(v.Target, "link")))
		require.NoError(t, writeAt(filepath.Join(v.Target, name, name), []byte(text), 0))
		require.NoError(t, writeAt(dataPath(v), bytes.Repeat([]byte(text), 5000), 0))
		snapshot, err := d.Snapshot(t.Context(), v, v.Name)
		require.NoError(t, err)
		require.NoError(t, d.Unmount(t.Context(), v))

		for _, id := range []volume.ID{v.ID, snapshot} {
			image := contents(t, d.ImagePath(id))
			for _, telling := range []string{name, text} {
				require.Equal(t, v.Name == "plain", bytes.Contains(image, []byte(telling)), "%q in %s of %s", telling, id, v.Name)
			}
		}
	}
}

func TestWrongOrMissingPassphraseChangesNothing(t *testing.T) {
	t.Parallel()
	requireFscrypt(t)
	d := newDriver(t)
	stored := func(v sandbox.Volume) []byte {
		return append(contents(t, d.RecordPath(v.ID)), contents(t, d.ImagePath(v.ID))...)
	}
	requireRefused := func(v sandbox.Volume, code codes.Code) {
		before := stored(v)
		requireCode(t, code, d.Stage(t.Context(), v), "passphrase")
		require.True(t, bytes.Equal(before, stored(v)), "the image or its record changed")
		require.Empty(t, devicesOf(t, d, v))
		require.Empty(t, mountsAt(t, v.Staging))
	}
	v := d.MustCreate(t, encryptedVolume("locked"))
	requireRefused(withPassphrases(v, "", ""), codes.InvalidArgument)

	// Growth that is due must wait for the passphrase too.
	v, err := d.Grow(t.Context(), atRest(t, d, v), 2*small)
	require.NoError(t, err)
	requireRefused(withPassphrases(v, "", firstPassphrase), codes.InvalidArgument)
	requireRefused(withPassphrases(v, firstPassphrase+"\n", ""), codes.Unauthenticated)
	requireRefused(withPassphrases(v, secondPassphrase, "neither"), codes.Unauthenticated)
	require.NoError(t, d.Mount(t.Context(), v))
	requireData(t, v)
}

func TestPreviousPassphraseRewrapsTheKeyAndOldSnapshotsKeepTheirs(t *testing.T) {
	framework.Slow(t)
	t.Parallel()
	requireFscrypt(t)
	d := newDriver(t)
	v := atRest(t, d, encryptedVolume("rotated"))
	snapshot, err := d.Snapshot(t.Context(), v, "before")
	require.NoError(t, err)

	changing := withPassphrases(v, secondPassphrase, firstPassphrase)
	require.NoError(t, d.Stage(t.Context(), changing))
	record := contents(t, d.RecordPath(v.ID))
	require.NoError(t, d.Stage(t.Context(), changing))
	require.Equal(t, record, contents(t, d.RecordPath(v.ID)))
	d.Reboot(t)
	requireCode(t, codes.Unauthenticated, d.Stage(t.Context(), v))
	require.NoError(t, d.Mount(t.Context(), withPassphrases(v, secondPassphrase, "")))
	requireData(t, v)

	restored := d.MustCreate(t, madeFrom(v, "restored", snapshot))
	requireCode(t, codes.Unauthenticated, d.Stage(t.Context(), withPassphrases(restored, secondPassphrase, "")))
	require.NoError(t, d.Mount(t.Context(), restored))
	restored.Name = v.Name
	requireData(t, restored)
}

func TestEncryptedVolumeIsClonedRestoredAndGrown(t *testing.T) {
	t.Parallel()
	requireFscrypt(t)
	for _, disk := range []sandbox.DiskFormat{sandbox.Ext4Disk, sandbox.XFSDisk} {
		t.Run(string(disk), func(t *testing.T) {
			t.Parallel()
			d := framework.NewStandalone(t, disk, 4*volume.GiB)
			v := d.MustMount(t, encryptedVolume("source"))
			writeData(t, v)
			snapshot, err := d.Snapshot(t.Context(), v, "snapshot")
			require.NoError(t, err)
			clone := d.MustMount(t, madeFrom(v, "clone", v.ID))
			destroy(t, d, v)
			restored := d.MustCreate(t, madeFrom(v, "restored", snapshot))
			requireGrowsAtStage(t, d, restored, 512*volume.MiB)
			for _, copied := range []sandbox.Volume{clone, restored} {
				copied.Name = v.Name
				requireData(t, copied)
			}
		})
	}
}

func TestEncryptionIsRefusedWhereItCannotHold(t *testing.T) {
	t.Parallel()
	requireFscrypt(t)
	d := newDriver(t)
	for _, format := range []volume.Format{volume.XFS, volume.Block} {
		v := encryptedVolume("not ext4")
		v.Format = format
		_, err := d.Create(t.Context(), v)
		requireCode(t, codes.InvalidArgument, err, "only ext4")
	}
	pair := []sandbox.Volume{d.MustCreate(t, encryptedVolume("encrypted")), d.MustCreate(t, smallVolume(t, volume.Ext4))}
	for i, v := range pair {
		snapshot, err := d.Snapshot(t.Context(), v, v.Name)
		require.NoError(t, err)
		for _, source := range []volume.ID{v.ID, snapshot} {
			_, err := d.Create(t.Context(), madeFrom(pair[1-i], "copy", source))
			requireCode(t, codes.InvalidArgument, err, "cannot turn encryption on or off")
		}
	}
}

// hiddenMount clones a mount out of the driver's sight, as a container's namespace would, and opens its root.
func hiddenMount(t *testing.T, path string) *os.File {
	t.Helper()
	tree, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	require.NoError(t, err)
	t.Cleanup(func() { unix.Close(tree) })
	root, err := os.Open(fmt.Sprintf("/proc/self/fd/%d", tree))
	require.NoError(t, err)
	t.Cleanup(func() { root.Close() })
	return root
}

func TestKeyLeavesTheKernelWithTheLastMountEvenIfOneLeaked(t *testing.T) {
	framework.Slow(t)
	t.Parallel()
	requireFscrypt(t)
	for _, last := range []string{"unstage", "unpublish"} {
		t.Run(last, func(t *testing.T) {
			t.Parallel()
			d := newDriver(t)
			v := d.MustMount(t, encryptedVolume("leaked"))
			writeData(t, v)
			top, published := hiddenMount(t, v.Staging), hiddenMount(t, v.Target)
			requireKey := func(want bool) {
				unlocked, err := filesystem.Unlocked(top)
				require.NoError(t, err)
				require.Equal(t, want, unlocked)
				_, err = os.ReadFile(filepath.Join(published.Name(), "data"))
				require.Equal(t, want, err == nil, "reading gave: %v", err)
			}
			first, second := d.Unpublish, d.Unstage
			if last == "unpublish" {
				first, second = second, first
			}
			require.NoError(t, first(t.Context(), v))
			requireKey(true)
			requireCode(t, codes.FailedPrecondition, second(t.Context(), v), "still held open")
			requireKey(false)

			require.NoError(t, d.Mount(t.Context(), v))
			requireData(t, v)
		})
	}
}

func TestNoSecretReachesALogAnErrorOrTheDisk(t *testing.T) {
	t.Parallel()
	requireFscrypt(t)
	const guess = "a-wrong-guess"
	d, path := driverWithTenants(t, guardedShop, "--log-level", "debug")
	v := encryptedVolume("secretive")
	v.Parameters["tenant"] = "shop"
	v.Secrets["user"], v.Secrets["password"] = shopUser, shopPassword
	v = atRest(t, d, v)
	_, err := d.Snapshot(t.Context(), v, "snapshot")
	require.NoError(t, err)
	v, err = d.Grow(t.Context(), v, 2*small)
	require.NoError(t, err)
	require.NoError(t, d.Stage(t.Context(), withPassphrases(v, secondPassphrase, firstPassphrase)))
	require.NoError(t, d.Unstage(t.Context(), v))

	v.Secrets["password"], v.Secrets["passphrase"] = guess, guess
	_, createErr := d.Create(t.Context(), v)
	_, snapshotErr := d.Snapshot(t.Context(), v, "another")
	_, growErr := d.Grow(t.Context(), v, 3*small)
	places := map[string][]byte{}
	for i, err := range []error{createErr, snapshotErr, growErr, d.Stage(t.Context(), v)} {
		requireCode(t, codes.Unauthenticated, err)
		places[fmt.Sprint("error ", i)] = []byte(err.Error())
	}
	for i, slip := range []string{"password: *", "password: !", "password: [", "password:"} {
		saveTenants(t, path, strings.Replace(guardedShop, "password: ", slip, 1))
		require.Eventually(t, func() bool { return strings.Count(d.Log(), "the tenants file is broken") > i }, patience, poll)
	}

	files, err := filepath.Glob(filepath.Join(d.Pool, "images", "*"))
	require.NoError(t, err)
	require.Len(t, files, 4)
	for _, file := range append(files, d.LogPath()) {
		places[file] = contents(t, file)
	}
	require.Contains(t, d.Log(), "previousPassphrase", "requests are not logged")
	for place, data := range places {
		for _, secret := range []string{shopUser, shopPassword, firstPassphrase, secondPassphrase, guess} {
			for _, form := range []string{secret, base64.RawStdEncoding.EncodeToString([]byte(secret))} {
				require.False(t, bytes.Contains(data, []byte(form)), "%s holds %q", place, form)
			}
		}
	}
}
