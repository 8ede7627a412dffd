package nodewatch

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/kube"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework/fakeapi"
)

// watched is a watcher on a fake API. Its tests run in synctest, where a sleep only advances the clock.
type watched struct {
	*Watcher

	t      *testing.T
	events fakeapi.Events
}

func newWatched(t *testing.T, objects ...client.Object) watched {
	t.Helper()
	events := fakeapi.NewEvents()
	return watched{&Watcher{API: fakeapi.New(t, objects...), Events: events, Grace: DefaultGrace}, t, events}
}

// look reconciles a node, and returns when the watcher wants to look again.
func (w watched) look(node string) time.Duration {
	w.t.Helper()
	result, err := w.watch(w.t.Context(), kube.Requests(node)[0])
	require.NoError(w.t, err)
	return result.RequeueAfter
}

// outlastGrace lets node a, whose Node object is gone, become lost.
func (w watched) outlastGrace() {
	w.t.Helper()
	time.Sleep(w.look("a"))
	w.look("a")
}

func (w watched) availability(v *v1alpha1.Volume) v1alpha1.Availability {
	return kube.AvailabilityOf(fakeapi.Reload(w.t, w.API, v))
}

func inUse(v *v1alpha1.Volume) []client.Object {
	return []client.Object{v, fakeapi.PersistentVolume(v), fakeapi.Claim(v), fakeapi.Pod(v)}
}

func TestAVolumeIsLostOnlyAfterTheGraceAndComesBackWithItsDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, host := fakeapi.Volume("db", "a"), fakeapi.Host("a")
		w := newWatched(t, append(inUse(db), host.Storage)...)
		assert.Equal(t, DefaultGrace, w.look("a"))
		time.Sleep(DefaultGrace - time.Second)
		w.look("a")
		assert.Equal(t, v1alpha1.ImageNodeNotReady, w.availability(db))

		time.Sleep(time.Second)
		w.look("a")
		assert.Equal(t, v1alpha1.ImageLost, w.availability(db))
		assert.Empty(t, fakeapi.Moves(t, w.API), "its class says to wait")

		require.NoError(t, w.API.Create(t.Context(), host.Node))
		w.look("a")
		assert.Equal(t, v1alpha1.ImageOnline, w.availability(db))
		events := w.events.Drain()
		require.Len(t, events, 3)
		assert.Contains(t, events[1], "satchel give-up db -n apps")
	})
}

func TestANodeThatIsOnlyNotReadyIsNeverLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, host := fakeapi.Volume("db", "a"), fakeapi.DownHost("a")
		w := newWatched(t, append(inUse(db), host.Node, host.Storage)...)
		w.look("a")
		time.Sleep(7 * 24 * time.Hour)
		w.look("a")
		assert.Equal(t, v1alpha1.ImageNodeNotReady, w.availability(db))
	})
}

func TestANewMachineUnderTheOldNameBringsNoLostVolumeBack(t *testing.T) {
	db, host := fakeapi.Volume("db", "a"), fakeapi.Host("a")
	host.Storage.Status.Pools[0].ID = "new-disk"
	for was, want := range map[v1alpha1.Availability]v1alpha1.Availability{
		v1alpha1.ImageLost: v1alpha1.ImageLost, v1alpha1.ImageOnline: v1alpha1.ImagePoolMissing,
	} {
		now, _ := nextAvailability(host, &db.Spec, was)
		assert.Equal(t, want, now)
	}
}

func TestALostVolumeIsRecreatedOnlyIfAnotherReplicaServes(t *testing.T) {
	for name, c := range map[string]struct {
		replica *v1alpha1.Volume
		moves   int
	}{
		"a replica serves":       {fakeapi.Volume("db-1", "b"), 1},
		"only another app does":  {fakeapi.Volume("web-1", "b"), 0},
		"the replica is as lost": {fakeapi.Volume("db-1", "a"), 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			db, other := fakeapi.Volume("db-0", "a"), fakeapi.Host("b")
			db.Spec.Parameters.OnNodeLoss = string(volume.Recreate)
			objects := append(inUse(db), inUse(c.replica)...)
			w := newWatched(t, append(objects, fakeapi.Host("a").Storage, other.Node, other.Storage)...)
			w.outlastGrace()
			w.look("a")
			w.look("a")
			moves := fakeapi.Moves(t, w.API)
			require.Len(t, moves, c.moves, name)
			for _, move := range moves {
				assert.Equal(t, v1alpha1.MoveSpec{Image: db.Name, Reason: v1alpha1.MoveRecreate}, move.Spec)
				assert.True(t, mayCancel(&move))
			}
		})
	}
}

func TestALostNodeHoldsUpNoCreationOrDeletion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fresh, restored, deleted := fakeapi.Volume("fresh", "a"), fakeapi.Volume("restored", "a"), fakeapi.Volume("old", "a")
		fresh.Spec.State, restored.Spec.State = v1alpha1.ImageCreating, v1alpha1.ImageCreating
		deleted.Spec.State = v1alpha1.ImageDeleting
		w := newWatched(t, append(inUse(restored), fresh, deleted, fakeapi.Host("a").Storage)...)
		w.outlastGrace()
		assert.Nil(t, fakeapi.Reload(t, w.API, fresh))
		assert.NotNil(t, fakeapi.Reload(t, w.API, restored), "it has a PersistentVolume")
		assert.Equal(t, v1alpha1.ImageTombstone, fakeapi.Reload(t, w.API, deleted).Spec.State)
	})
}

func TestAStaleCacheLosesNoNode(t *testing.T) {
	db, host := fakeapi.Volume("db", "a"), fakeapi.Host("a")
	w := newWatched(t, append(inUse(db), host.Node, host.Storage)...)
	w.API, w.Grace = fakeapi.WithStaleCache(t, w.API, append(inUse(db), host.Storage)...), 0
	w.look("a")
	assert.Equal(t, v1alpha1.NodeRunning, fakeapi.Reload(t, w.API, host.Storage).Status.State)
	assert.Equal(t, v1alpha1.ImageOnline, w.availability(db))
}

func TestAStaleCacheHidesNoSiblingThatIsHealing(t *testing.T) {
	cached := fakeapi.Volume("db-1", "b")
	live, host := cached.DeepCopy(), fakeapi.Host("b")
	live.Spec.Replaces = fakeapi.Volume("old", "a").Name
	w := newWatched(t, live)
	w.API = fakeapi.WithStaleCache(t, w.API, cached, host.Node, host.Storage)
	s, err := w.describeSibling(t.Context(), volume.ID(live.Name), []*corev1.Pod{{}})
	require.NoError(t, err)
	assert.True(t, s.healing)
}

func TestOnlyANodeThatLeftNoDataIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		empty, used := fakeapi.Host("empty").Storage, fakeapi.Host("used").Storage
		w := newWatched(t, empty, used, fakeapi.Volume("db", "used"))
		for range 2 {
			w.look("empty")
			w.look("used")
			time.Sleep(forgetAfter)
		}
		assert.Nil(t, fakeapi.Reload(t, w.API, empty))
		assert.NotNil(t, fakeapi.Reload(t, w.API, used))
	})
}

func TestALostVolumesEventNamesItsStandbyAndSnapshotBeforeAnEmptyVolume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, other := fakeapi.Volume("db", "a"), fakeapi.Host("b")
		db.Spec.Standby = &v1alpha1.Standby{Node: "b", Pool: "default", Set: []string{db.Name}}
		here, there := fakeapi.Snapshot("here", "a"), fakeapi.Snapshot("there", "b")
		here.Spec.Source, there.Spec.Source = db.Name, db.Name
		w := newWatched(t, append(inUse(db), fakeapi.Host("a").Storage, other.Node, other.Storage, here, there)...)
		w.outlastGrace()

		events := w.events.Drain()
		require.Len(t, events, 2)
		assert.Contains(t, events[0], "satchel failover db -n apps")
		assert.Regexp(t, "standby on b.*satchel failover db -n apps.*"+there.Name+".*satchel give-up db", events[1])
	})
}
