package volumehealth

import (
	"cmp"
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/kube"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework/fakeapi"
)

// checked is a checker, and the fake node that holds its one volume. Its tests run in synctest.
type checked struct {
	*checker

	t       *testing.T
	db      *v1alpha1.Volume
	events  fakeapi.Events
	reports []volume.ImageHealth
	fault   error
}

func newChecked(t *testing.T) *checked {
	t.Helper()
	host, db := fakeapi.Host("a"), fakeapi.Volume("db", "a")
	held := volume.Held{Image: kube.PlacedOf(db).Image, PoolID: volume.PoolID(db.Spec.PoolID)}
	c := &checked{t: t, db: db, events: fakeapi.NewEvents(), reports: []volume.ImageHealth{{Held: held}}}
	api := fakeapi.New(t, host.Node, host.Storage, db, fakeapi.PersistentVolume(db), fakeapi.Claim(db))
	connect := func(context.Context, volume.NodeName) (healthLister, error) { return c, nil }
	c.checker = newChecker(api, connect, c.events, DefaultInterval)
	return c
}

func (c *checked) ListHealth(context.Context) ([]volume.ImageHealth, error) {
	return c.reports, c.fault
}

// after lets some time pass, asks the node, and returns the reason of the volume's Healthy condition, or "".
func (c *checked) after(wait time.Duration) v1alpha1.Health {
	c.t.Helper()
	time.Sleep(wait)
	_, err := c.Reconcile(c.t.Context(), kube.Requests("a")[0])
	require.NoError(c.t, err)
	condition := meta.FindStatusCondition(fakeapi.Reload(c.t, c.api, c.db).Status.Conditions, v1alpha1.ImageHealthy)
	return v1alpha1.Health(cmp.Or(condition, &metav1.Condition{}).Reason)
}

func TestAHealthyVolumeShowsOnlyItsUse(t *testing.T) {
	c := newChecked(t)
	c.reports[0].Used = 100 * volume.MiB
	assert.Empty(t, c.after(0))
	assert.Equal(t, 100*volume.MiB, kube.Bytes(*fakeapi.Reload(t, c.api, c.db).Status.Used))
	assert.Empty(t, c.events.Drain())
}

func TestAClaimIsWarnedOnceRemindedLaterAndToldOfTheRecovery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newChecked(t)
		c.reports[0].Health = volume.Health{Reason: volume.PoolShort, Detail: "2 GiB are free"}
		assert.Equal(t, v1alpha1.ImagePoolShort, c.after(0))
		assert.Len(t, c.events.Drain(), 1)

		c.reports[0].Health.Detail = "1 GiB is free"
		c.after(DefaultInterval)
		assert.Empty(t, c.events.Drain())
		c.after(remindAfter)
		reminders := c.events.Drain()
		require.Len(t, reminders, 1)
		assert.Contains(t, reminders[0], "1 GiB is free")

		c.reports[0].Health = volume.Health{}
		assert.Equal(t, v1alpha1.ImageOK, c.after(DefaultInterval))
		assert.Equal(t, []string{"Normal VolumeHealthy The volume is healthy again"}, c.events.Drain())
	})
}

func TestAnImageIsDamagedOnlyIfItStaysMissing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newChecked(t)
		c.reports = nil
		assert.Empty(t, c.after(0))
		assert.Empty(t, c.after(time.Second))

		changed := fakeapi.Reload(t, c.api, c.db)
		changed.Generation++
		require.NoError(t, c.api.Update(t.Context(), changed))
		assert.Empty(t, c.after(DefaultInterval), "a change of the resource starts the wait again")
		assert.Equal(t, v1alpha1.ImageDamaged, c.after(DefaultInterval))
	})
}

func TestASilentNodeMakesNoImageMissing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newChecked(t)
		c.reports, c.fault = nil, volume.ErrUnavailable
		for range 3 {
			assert.Empty(t, c.after(DefaultInterval))
		}
	})
}

func TestAClaimThatIsBoundLateLearnsOfItsLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newChecked(t)
		require.NoError(t, c.api.Delete(t.Context(), fakeapi.PersistentVolume(c.db)))
		c.reports[0].Spec.Limits.WriteIOPS = 100
		c.after(0)
		assert.True(t, meta.IsStatusConditionTrue(fakeapi.Reload(t, c.api, c.db).Status.Conditions, v1alpha1.VolumeIOLimited))
		assert.Empty(t, c.events.Drain())

		require.NoError(t, c.api.Create(t.Context(), fakeapi.PersistentVolume(c.db)))
		c.after(DefaultInterval)
		c.after(DefaultInterval)
		assert.Equal(t, []string{"Normal IOLimitsEnforced The volume's I/O is limited to writeIOPS=100"}, c.events.Drain())
	})
}

func TestAClaimLearnsWhetherItsLimitsAreEnforced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newChecked(t)
		conditions := func(wait time.Duration) []metav1.Condition {
			c.after(wait)
			return fakeapi.Reload(t, c.api, c.db).Status.Conditions
		}
		c.reports[0].Spec.Limits.WriteIOPS, c.reports[0].LimitsProblem = 100, "the io controller is off"
		warning := []string{"Warning IOLimitsNotEnforced The volume works, but without its I/O limits (writeIOPS=100). " +
			"On a, the io controller is off"}
		assert.True(t, meta.IsStatusConditionFalse(conditions(0), v1alpha1.VolumeIOLimited))
		assert.Equal(t, warning, c.events.Drain())
		c.after(DefaultInterval)
		assert.Empty(t, c.events.Drain())
		c.after(remindAfter)
		assert.Equal(t, warning, c.events.Drain())

		c.reports[0].LimitsProblem = ""
		assert.True(t, meta.IsStatusConditionTrue(conditions(0), v1alpha1.VolumeIOLimited))
		c.after(2 * remindAfter)
		assert.Equal(t, []string{"Normal IOLimitsEnforced The volume's I/O is limited to writeIOPS=100"}, c.events.Drain())

		c.reports[0].Spec.Limits = volume.IOLimits{}
		assert.Empty(t, conditions(0))
	})
}
