package describe_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/driver"
	"github.com/satchel-csi/satchel/internal/cli/describe"
	"github.com/satchel-csi/satchel/internal/kube"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework/fakeapi"
)

// fixture is a sound claim with a pod, on node a.
type fixture struct {
	host   kube.Host
	volume *v1alpha1.Volume
	claim  *corev1.PersistentVolumeClaim
	pod    *corev1.Pod
	more   []client.Object
	// hidesBackups takes the right to list backups away.
	hidesBackups bool
}

func newFixture() *fixture {
	v := fakeapi.Volume("data", "a")
	v.Status.Used = new(kube.Quantity(24 * volume.MiB))
	f := &fixture{host: fakeapi.Host("a"), volume: v, claim: fakeapi.Claim(v), pod: fakeapi.Pod(v)}
	size := func() corev1.ResourceList { return corev1.ResourceList{corev1.ResourceStorage: v.Spec.Size} }
	f.claim.Spec.StorageClassName, f.claim.Spec.Resources.Requests, f.claim.Status.Capacity = new("satchel"), size(), size()
	f.claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	return f
}

func (f *fixture) set(kind string, status metav1.ConditionStatus, reason string) {
	f.volume.Status.Conditions = append(f.volume.Status.Conditions, metav1.Condition{Type: kind, Status: status, Reason: reason, Message: "why"})
}

func (f *fixture) cluster(t *testing.T) describe.Cluster {
	t.Helper()
	class := &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: "satchel"}, Provisioner: driver.Name,
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
	b := fakeapi.NewBuilder(t, append(f.more, f.host.Node, f.host.Storage, f.volume, f.claim, f.pod, fakeapi.PersistentVolume(f.volume), class)...)
	for field, value := range map[string]func(*corev1.Event) string{
		"involvedObject.uid":  func(e *corev1.Event) string { return string(e.InvolvedObject.UID) },
		"involvedObject.kind": func(e *corev1.Event) string { return e.InvolvedObject.Kind },
		"type":                func(e *corev1.Event) string { return e.Type },
	} {
		b.WithIndex(&corev1.Event{}, field, func(o client.Object) []string {
			event, _ := o.(*corev1.Event)
			return []string{value(event)}
		})
	}
	b.WithInterceptorFuncs(interceptor.Funcs{
		List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, options ...client.ListOption) error {
			if _, backups := list.(*v1alpha1.BackupList); backups && f.hidesBackups {
				return apierrors.NewForbidden(schema.GroupResource{Resource: "backups"}, "", errors.New("no"))
			}
			return c.List(ctx, list, options...)
		},
	})
	return describe.Cluster{Reader: b.API(), Config: &rest.Config{}, Program: "satchel"}
}

// textOf has a line for each problem, and then one for each field.
func textOf(r *describe.Report) string {
	var text strings.Builder
	for _, p := range r.Problems {
		fmt.Fprintf(&text, "! %s: %s -> %s\n", p.Reason, p.Message, p.Remedy)
	}
	for _, section := range r.Sections(time.Now(), false) {
		for _, f := range section {
			fmt.Fprintf(&text, "%s: %s\n", f.Label, strings.Join(f.Lines, " | "))
		}
	}
	return text.String()
}

func TestReportPutsWhatIsWrongFirst(t *testing.T) {
	hoursAgo := func(n int) time.Time { return time.Now().Add(-time.Duration(n) * time.Hour) }
	for want, change := range map[string]func(*fixture){
		`^Claim: apps/data, Bound, ReadWriteOnce\nClass: satchel\nPods: data, Running, on a\n.*Node: a, Ready\n` +
			`Pool: default, Open, 100 GiB free\nSize: 1 GiB\nUsed: 24 MiB .*Health: OK\n.*Backups: none\n`: func(*fixture) {},
		`^Claim.*Used: unknown`:      func(f *fixture) { f.volume.Status.Used = new(kube.Quantity(0)) },
		`^Claim.*On a drain: stay\n`: func(f *fixture) { f.claim.Annotations = map[string]string{v1alpha1.OnDrainKey: " Stay"} },
		`^! Mistyped: .*on-drain="sty".*On a drain: move\n`: func(f *fixture) {
			f.claim.Annotations = map[string]string{v1alpha1.OnDrainKey: "sty"}
		},
		`Backups: unknown: you lack`:      func(f *fixture) { f.hidesBackups = true },
		`^! NodeNotReady: Node a.*doctor`: func(f *fixture) { f.host = fakeapi.DownHost("a") },
		"^! NodeNotReady: why -> .*`satchel lose node a`.*Health: unknown": func(f *fixture) {
			f.host = fakeapi.DownHost("a")
			f.set(v1alpha1.ImageAvailable, metav1.ConditionFalse, string(v1alpha1.ImageNodeNotReady))
		},
		`^! Lost: .*Node: a, Lost\nPool: default, Lost\n`: func(f *fixture) {
			f.host = fakeapi.DownHost("a")
			f.host.Storage.Status.State = v1alpha1.NodeCleaned
			f.set(v1alpha1.ImageAvailable, metav1.ConditionFalse, string(v1alpha1.ImageLost))
		},
		`^! NotEnforced: .*sectors of 512 bytes\n.*Sharing: node.*writeIOPS=100 \(NOT enforced\)`: func(f *fixture) {
			p := &f.volume.Spec.Parameters
			p.WriteIOPS, p.SectorSize, p.Sharing = 100, 512, "node"
			f.set(v1alpha1.VolumeIOLimited, metav1.ConditionFalse, "NotEnforced")
		},
		`^Claim.*writeIOPS=100 \(enforced\)`: func(f *fixture) {
			f.volume.Spec.Parameters.WriteIOPS = 100
			f.set(v1alpha1.VolumeIOLimited, metav1.ConditionTrue, "Enforced")
		},
		`^! GrowthStuck: .*\n! StandbyFilling: .*Growth: from 1 GiB to 2 GiB: the volume has not.*Standby: on b, Filling`: func(f *fixture) {
			f.claim.Spec.Resources.Requests[corev1.ResourceStorage] = kube.Quantity(2 * volume.GiB)
			f.volume.Spec.Standby = &v1alpha1.Standby{Node: "b"}
		},
		"^! MoveHeldUp: no room -> .*`satchel cancel apps/data`.*Moves: Manual from a, .*Choosing: no room": func(f *fixture) {
			held := metav1.Condition{Type: v1alpha1.MoveProgressing, Status: metav1.ConditionFalse, Message: "no room"}
			f.more = append(f.more, &v1alpha1.Move{
				ObjectMeta: metav1.ObjectMeta{Name: "m"}, Spec: v1alpha1.MoveSpec{Claim: f.volume.Spec.Claim, Reason: v1alpha1.MoveManual},
				Status: v1alpha1.MoveStatus{Phase: v1alpha1.MoveChoosing, From: "a", Conditions: []metav1.Condition{held}},
			})
		},
		`^! FailedMount: Pod data cannot start: wrong key.*Events: 5h ago, Warning FailedMount on pod/data`: func(f *fixture) {
			f.pod.Status = corev1.PodStatus{Phase: corev1.PodPending}
			f.more = append(f.more, &corev1.Event{
				ObjectMeta: metav1.ObjectMeta{Namespace: f.pod.Namespace, Name: "e"}, InvolvedObject: corev1.ObjectReference{UID: f.pod.UID},
				Type: corev1.EventTypeWarning, Reason: "FailedMount", Message: "wrong key", LastTimestamp: metav1.NewTime(hoursAgo(5)),
			})
		},
		`^Claim.*Snapshots: \(2 more, which -o wide shows\) \| snap-\w+, Ready, 14h ago.* 10h ago, on a\n`: func(f *fixture) {
			for i := range 7 {
				s := fakeapi.Snapshot(strings.Repeat("s", i+1), "a")
				s.Spec.Source, s.Spec.CreatedAt = f.volume.Name, new(metav1.NewMicroTime(hoursAgo(10+i)))
				f.more = append(f.more, s)
			}
			f.more = append(f.more, fakeapi.Snapshot("of another claim", "a"))
		},
		`^! BackupFailed: .*\n! ScheduleLate: Schedule all is 5h late.*Schedules: all, "@daily", class offsite\n`: func(f *fixture) {
			made := func(name string) metav1.ObjectMeta {
				return metav1.ObjectMeta{Namespace: fakeapi.Namespace, Name: name, CreationTimestamp: metav1.NewTime(hoursAgo(5))}
			}
			f.more = append(f.more,
				&v1alpha1.Backup{
					ObjectMeta: metav1.ObjectMeta{Name: "bak-1"}, Spec: v1alpha1.BackupSpec{Volume: f.volume.Name},
					Status: v1alpha1.BackupStatus{Phase: v1alpha1.BackupFailed},
				},
				&v1alpha1.Schedule{ObjectMeta: made("all"), Spec: v1alpha1.ScheduleSpec{Cron: "@daily", VolumeSnapshotClassName: "offsite"}},
				&v1alpha1.Schedule{ObjectMeta: made("others"), Spec: v1alpha1.ScheduleSpec{Selector: metav1.SetAsLabelSelector(map[string]string{"a": "b"})}},
			)
		},
		`^! Orphaned: .*orphans adopt vol-.*\nVolume: vol-`: func(f *fixture) {
			f.claim.Spec.VolumeName, f.volume.Spec.State = "newer", v1alpha1.ImageOrphaned
		},
	} {
		f := newFixture()
		change(f)
		report, err := f.cluster(t).OfVolume(t.Context(), f.volume)
		require.NoError(t, err)
		assert.Regexp(t, "(?s)"+want, textOf(report))
	}
}

func TestPendingClaimSaysWhyItWaits(t *testing.T) {
	f := newFixture()
	f.claim.Spec.VolumeName, f.claim.Status = "", corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimPending}
	f.claim.Spec.Resources.Requests[corev1.ResourceStorage] = kube.Quantity(volume.TiB)
	f.pod.Spec.NodeName, f.pod.Status = "", corev1.PodStatus{Phase: corev1.PodPending}
	report, err := f.cluster(t).OfClaim(t.Context(), client.ObjectKeyFromObject(f.claim))
	require.NoError(t, err)
	assert.Regexp(t, `(?s)^! Pending: .*1 TiB asked.* -> \w.*Pods: data, Pending, on no node yet\nAsks for: 1 TiB\n`, textOf(report))
}
