//go:build apiserver

package cli_test

import (
	"os"
	"path/filepath"
	"slices"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/driver"
	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework/clustertest"
)

// schedulesAndBackups runs a schedule with the real snapshot controller and sidecar, and the commands on what it takes.
func schedulesAndBackups(s fixture) {
	t, a, folder := s.t, s.node(), s.t.TempDir()
	s.addFilled(a, sandbox.Volume{Name: "db", Size: 64 * volume.MiB}, volume.MiB)
	s.refused("has no BackupTarget", "backups")
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: clustertest.Namespace, Name: "words"}, StringData: map[string]string{"passphrase": "first words\n"},
	}
	s.Add(t, secret)
	s.Add(t, &v1alpha1.BackupTarget{
		ObjectMeta: metav1.ObjectMeta{Name: "offsite"}, Spec: v1alpha1.BackupTargetSpec{URL: "file://" + folder, PassphraseSecret: secret.Name},
	})
	assert.Contains(t, s.must("backups"), "There are no backups")
	assert.Contains(t, s.must("backup", "init"), "is set up")

	last := s.runSchedule(folder)
	assert.Regexp(t, `STATE +LAST-BACKUP\ndb .* Ready +\d+\w+\n`, s.must("volumes"))
	s.await(func(t *assert.CollectT, items []item) {
		assert.Equal(t, "ok", find(t, items, func(i item) bool { return i.Check == "Backup targets" }).Verdict)
		assert.Contains(t, find(t, items, func(i item) bool { return i.Check == "Schedules" }).Message, "is suspended")
	}, "doctor")

	id := itemsOf(t, s.must("backups", "-o", "json"))[0].ID
	ref, _ := volume.ParseBackupRef(id)
	resource := &v1alpha1.Backup{ObjectMeta: metav1.ObjectMeta{Name: string(ref.ID)}}
	pack := packsIn(t, folder)[0]
	flipByte(t, pack)
	s.refused("DAMAGED "+id, "backup", "verify", last.Name)
	require.NoError(t, s.API.Get(t.Context(), client.ObjectKeyFromObject(resource), resource))
	assert.Equal(t, v1alpha1.BackupDamaged, resource.Status.Phase)
	s.refused("is damaged", "backup", "import", id)
	flipByte(t, pack)
	s.must("backup", "verify", "volumesnapshot.snapshot.storage.k8s.io/"+last.Name)

	output, err := s.Satchel(t, "second words\n", "backup", "passphrase", "--from-file=-", "--yes")
	require.NoError(t, err, output)
	require.NoError(t, s.API.Get(t.Context(), client.ObjectKeyFromObject(secret), secret))
	assert.Equal(t, "second words", string(secret.Data["passphrase"]))
	t.Setenv("SATCHEL_BACKUP_PASSPHRASE", "first words")
	s.refused("passphrase", "backups", "--backup-target=offsite=file://"+folder)

	// That is what the deletion of its namespace would do.
	require.NoError(t, s.API.Delete(t.Context(), &last))
	clustertest.Eventually(t, func(c *assert.CollectT) { assert.Empty(c, s.snapshots(c)) })
	assert.Contains(t, s.must("backup", "import", string(ref.ID[:12]), "--name=again"), "storage: 64Mi")
	s.must("backup", "import", id, "--name=again")
	imported := s.snapshots(t)
	require.Len(t, imported, 1)
	assert.True(t, *imported[0].Status.ReadyToUse)
	content := s.contentOf(t, imported[0])
	assert.Equal(t, snapshotv1.VolumeSnapshotContentRetain, content.Spec.DeletionPolicy)
	assert.Equal(t, corev1.PersistentVolumeFilesystem, *content.Spec.SourceVolumeMode)

	s.refused("with VolumeSnapshot "+s.Name+"/again", "backup", "delete", "again")
	s.must("backup", "delete", "again", "--yes")
	clustertest.Eventually(t, func(c *assert.CollectT) {
		var contents snapshotv1.VolumeSnapshotContentList
		require.NoError(c, s.API.List(t.Context(), &contents))
		assert.Empty(c, contents.Items)
		assert.Empty(c, s.snapshots(c))
	})
	s.must("backup", "collect", "--grace=0")
	assert.Empty(t, packsIn(t, folder))
}

// runSchedule returns the one snapshot that is left once a schedule has thinned out an earlier one, and is suspended.
func (s fixture) runSchedule(folder string) snapshotv1.VolumeSnapshot {
	t := s.t
	schedule := &v1alpha1.Schedule{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, Name: "often"},
		Spec:       v1alpha1.ScheduleSpec{Cron: "@every 5s", VolumeSnapshotClassName: "offsite", Keep: &v1alpha1.Retention{Last: 1}},
	}
	awaitState := func(state v1alpha1.ScheduleState) {
		t.Helper()
		clustertest.Eventually(t, func(c *assert.CollectT) {
			require.NoError(c, s.API.Get(t.Context(), client.ObjectKeyFromObject(schedule), schedule))
			require.NotEmpty(c, schedule.Status.Conditions)
			assert.EqualValues(c, state, schedule.Status.Conditions[0].Reason, schedule.Status.Conditions[0].Message)
		})
	}
	patch := func(spec string) {
		require.NoError(t, s.API.Patch(t.Context(), schedule, client.RawPatch(types.MergePatchType, []byte(`{"spec":`+spec+`}`))))
	}
	s.Add(t, schedule)
	awaitState(v1alpha1.ScheduleNoSnapshotAPI)
	s.RunSnapshotter(t)
	s.Add(t, &snapshotv1.VolumeSnapshotClass{
		ObjectMeta: metav1.ObjectMeta{Name: "offsite"}, Driver: driver.Name,
		DeletionPolicy: snapshotv1.VolumeSnapshotContentDelete, Parameters: map[string]string{"backupTarget": "offsite"},
	})
	patch(`{"selector": {}}`) // any change spares the wait for the next look

	var first string
	clustertest.Eventually(t, func(c *assert.CollectT) {
		taken := s.snapshots(c)
		require.NotEmpty(c, taken)
		first = taken[0].Name
	})
	clustertest.Eventually(t, func(c *assert.CollectT) {
		assert.False(c, slices.ContainsFunc(s.snapshots(c), func(v snapshotv1.VolumeSnapshot) bool { return v.Name == first }))
		require.NoError(c, s.API.Get(t.Context(), client.ObjectKeyFromObject(schedule), schedule))
		assert.NotNil(c, schedule.Status.LastSuccess) // a run that outlasts its interval does not count
	})
	patch(`{"cron": "0 0 29 2 *"}`)
	clustertest.Eventually(t, func(c *assert.CollectT) {
		require.NoError(c, s.API.Get(t.Context(), client.ObjectKeyFromObject(schedule), schedule))
		require.Equal(c, schedule.Generation, schedule.Status.Conditions[0].ObservedGeneration)
		require.Len(c, s.snapshots(c), 1)
		records, err := os.ReadDir(filepath.Join(folder, "backups"))
		require.NoError(c, err)
		assert.Len(c, records, 1, "thinning deletes from the bucket")
	})
	patch(`{"suspend": true}`)
	awaitState(v1alpha1.ScheduleSuspended)

	last := s.snapshots(t)[0]
	assert.Empty(t, last.OwnerReferences)
	assert.Equal(t, snapshotv1.VolumeSnapshotContentRetain, s.contentOf(t, last).Spec.DeletionPolicy)
	return last
}

func (s fixture) snapshots(t require.TestingT) []snapshotv1.VolumeSnapshot {
	var list snapshotv1.VolumeSnapshotList
	require.NoError(t, s.API.List(s.t.Context(), &list, client.InNamespace(s.Name)))
	return list.Items
}

func (s fixture) contentOf(t require.TestingT, snapshot snapshotv1.VolumeSnapshot) (content snapshotv1.VolumeSnapshotContent) {
	require.NoError(t, s.API.Get(s.t.Context(), client.ObjectKey{Name: *snapshot.Status.BoundVolumeSnapshotContentName}, &content))
	return content
}
