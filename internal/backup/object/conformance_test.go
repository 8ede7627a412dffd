package object_test

import (
	"context"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/satchel-csi/satchel/internal/backup/object"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
	"github.com/satchel-csi/satchel/test/framework/s3test"
)

// conformance is what every kind of target must do. Each test gets an empty one.
var conformance = map[string]func(*testing.T, object.Bucket){
	"Objects":             func(t *testing.T, b object.Bucket) { t.Helper(); testObjects(t, b) },
	"ObjectsByGrants":     func(t *testing.T, b object.Bucket) { t.Helper(); testObjects(t, nodeOf(t, b)) },
	"ReadHasALimit":       testReadHasALimit,
	"ReplaceNeedsVersion": testReplaceNeedsVersion,
	"List":                testList,
	"Delete":              testDelete,
	"BadKeys":             testBadKeys,
	"Cancelled":           testCancelled,
	"Probe":               testProbe,
}

func TestFolderConforms(t *testing.T) {
	t.Parallel()
	for name, test := range conformance {
		t.Run(name, func(t *testing.T) { test(t, open(t, object.Location{Folder: t.TempDir()})) })
	}
}

func TestServersConform(t *testing.T) {
	t.Parallel()
	for _, program := range []s3test.Program{s3test.MinIO, s3test.SeaweedFS} {
		t.Run(string(program), func(t *testing.T) {
			if program == s3test.SeaweedFS {
				framework.Slow(t)
			}
			t.Parallel()
			server := s3test.StartWith(t, s3test.Config{Program: program})
			for name, test := range conformance {
				t.Run(name, func(t *testing.T) { test(t, open(t, server.NewBucket(t).Location())) })
			}
			for name, test := range serverTests {
				t.Run(name, func(t *testing.T) { test(t, server.NewBucket(t)) })
			}
		})
	}
}

func testObjects(t *testing.T, store object.Store) {
	t.Helper()
	require.ErrorIs(t, store.Put(t.Context(), "../a", nil), volume.ErrInvalid)
	for _, size := range []int{17 << 20, 0, 1, 1000} {
		require.NoError(t, store.Put(t.Context(), "a/b c+%é", noise(size)))
		requireHolds(t, store, "a/b c+%é", noise(size))
	}
	for _, r := range []struct{ offset, length, from, to int64 }{
		{0, 1, 0, 1}, {10, 20, 10, 30}, {990, 0, 990, 1000}, {990, 50, 990, 1000}, {1000, 0, 0, 0}, {1000, 1, 0, 0}, {5000, 9, 0, 0},
	} {
		got, err := get(t.Context(), store, "a/b c+%é", r.offset, r.length)
		require.NoError(t, err, "%+v", r)
		assert.Equal(t, noise(1000)[r.from:r.to], got, "%+v", r)
	}
	require.NoError(t, store.Put(t.Context(), "a/empty", nil))
	got, err := get(t.Context(), store, "a/empty", 0, 10)
	require.NoError(t, err)
	assert.Empty(t, got)

	for _, key := range []volume.ObjectKey{"a/missing", "missing/b"} {
		_, err = store.Get(t.Context(), key, 5, 5)
		require.ErrorIs(t, err, volume.ErrNotFound)
	}
	_, err = store.Get(t.Context(), "a/empty", -1, 0)
	require.ErrorIs(t, err, volume.ErrInvalid)
}

func testReadHasALimit(t *testing.T, b object.Bucket) {
	t.Helper()
	_, version, err := b.Read(t.Context(), "a/b", 100)
	require.ErrorIs(t, err, volume.ErrNotFound)
	assert.Zero(t, version)
	require.NoError(t, b.Put(t.Context(), "a/b", noise(100)))
	for _, limit := range []volume.Bytes{100, math.MaxInt64} {
		data, _, err := b.Read(t.Context(), "a/b", limit)
		require.NoError(t, err)
		assert.Equal(t, noise(100), data)
	}
	_, _, err = b.Read(t.Context(), "a/b", 99)
	require.ErrorIs(t, err, volume.ErrDamaged)
}

func testReplaceNeedsVersion(t *testing.T, b object.Bucket) {
	t.Helper()
	require.NoError(t, b.Replace(t.Context(), "a/b", []byte("one"), ""))
	require.ErrorIs(t, b.Replace(t.Context(), "a/b", []byte("two"), ""), volume.ErrConflict)
	_, first, err := b.Read(t.Context(), "a/b", 10)
	require.NoError(t, err)
	require.NoError(t, b.Replace(t.Context(), "a/b", []byte("two"), first))
	require.ErrorIs(t, b.Replace(t.Context(), "a/b", []byte("six"), first), volume.ErrConflict)
	requireHolds(t, b, "a/b", []byte("two"))
}

func testList(t *testing.T, b object.Bucket) {
	t.Helper()
	keys := []volume.ObjectKey{"a/1", "a/10", "a/2", "a/c/d/1", "a/e +1", "ab/1", "top"}
	for _, key := range keys {
		require.NoError(t, b.Put(t.Context(), key, []byte(key)))
	}
	for folder, want := range map[volume.ObjectKey][]volume.ObjectKey{"": keys, "a/": keys[:5], "a": keys[:5], "a/c/": keys[3:4], "b/": nil} {
		got, err := list(t.Context(), b, folder)
		require.NoError(t, err)
		assert.Equal(t, want, got, "folder %q", folder)
	}
	for info, err := range b.List(t.Context(), "a/") {
		require.NoError(t, err)
		_, version, err := b.Read(t.Context(), info.Key, 10)
		require.NoError(t, err)
		assert.Equal(t, version, info.Version)
		assert.EqualValues(t, len(info.Key), info.Size)
		assert.WithinDuration(t, time.Now(), info.Modified, time.Hour)
		if info.Key == "a/c/d/1" {
			break
		}
	}
}

func testDelete(t *testing.T, b object.Bucket) {
	t.Helper()
	var keys []volume.ObjectKey
	for i := range 1001 { // More than one request takes.
		keys = append(keys, volume.ObjectKey(fmt.Sprintf("a/%d", i)))
	}
	for _, key := range []volume.ObjectKey{keys[0], keys[999], keys[1000], "a/stays"} {
		require.NoError(t, b.Put(t.Context(), key, noise(1)))
	}
	require.NoError(t, b.Delete(t.Context()))
	require.NoError(t, b.Delete(t.Context(), append(keys, "no/such")...))
	left, err := list(t.Context(), b, "")
	require.NoError(t, err)
	assert.Equal(t, []volume.ObjectKey{"a/stays"}, left)
}

func testBadKeys(t *testing.T, b object.Bucket) {
	t.Helper()
	for _, key := range []volume.ObjectKey{"", ".", "..", "../a", "a/../../b", "/a", "a/", "a//b", `a\b`, "c:a", "a/.b"} {
		require.ErrorIs(t, b.Put(t.Context(), key, nil), volume.ErrInvalid, key)
		require.ErrorIs(t, b.Delete(t.Context(), key), volume.ErrInvalid, key)
		_, _, err := b.Read(t.Context(), key, 1)
		require.ErrorIs(t, err, volume.ErrInvalid, key)
		_, err = b.Grant(t.Context(), volume.Need{Key: key})
		require.ErrorIs(t, err, volume.ErrInvalid, key)
	}
	_, err := list(t.Context(), b, "../")
	require.ErrorIs(t, err, volume.ErrInvalid)
}

func testCancelled(t *testing.T, b object.Bucket) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for use, err := range everyUse(ctx, b) {
		require.ErrorIs(t, err, context.Canceled, use)
	}
}

func testProbe(t *testing.T, b object.Bucket) {
	t.Helper()
	// SeaweedFS makes a bucket's storage at its first write, which can take longer than a probe waits.
	require.NoError(t, b.Put(t.Context(), "probes/first", []byte("first")))
	require.NoError(t, b.Delete(t.Context(), "probes/first"))

	require.NoError(t, object.Probe(t.Context(), b, func(grants []volume.Grant) error {
		return new(object.Links).Probe(t.Context(), volume.BucketAccess{Grants: grants})
	}))
	left, err := list(t.Context(), b, "")
	require.NoError(t, err)
	assert.Empty(t, left)

	err = object.Probe(t.Context(), b, func([]volume.Grant) error { return nil })
	require.ErrorContains(t, err, "is not in the target")

	others := []volume.Grant{grant(t, b, object.WriteNeed("keys/1", []byte("keys/1"))), grant(t, b, volume.Need{Key: "keys/1"})}
	require.ErrorIs(t, new(object.Links).Probe(t.Context(), volume.BucketAccess{Grants: others}), volume.ErrInvalid)
}
