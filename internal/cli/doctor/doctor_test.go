package doctor

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/driver"
	"github.com/satchel-csi/satchel/internal/cli/importing"
	asknodes "github.com/satchel-csi/satchel/internal/cli/nodes"
	"github.com/satchel-csi/satchel/internal/cli/pending"
	"github.com/satchel-csi/satchel/internal/cli/standbys"
	"github.com/satchel-csi/satchel/internal/cluster/eviction"
	"github.com/satchel-csi/satchel/internal/kube"
	"github.com/satchel-csi/satchel/internal/peer/pki"
	"github.com/satchel-csi/satchel/internal/volume"
)

var allChecks = []volume.CheckName{
	volume.CheckControllerLink, volume.CheckPeerLinks, volume.CheckCertificate, volume.CheckRegistration,
	volume.CheckPropagation, volume.CheckLoopDevices, volume.CheckDirectIO,
}

// expected is a Finding, with only a part of its message and of its remedy.
type expected struct {
	Check           string
	Verdict         Verdict
	Message, Remedy string
}

// fixture is a healthy cluster of one node, one volume and one claim that waits for its pod.
type fixture struct {
	*State

	node   *v1alpha1.StorageNode
	pool   *v1alpha1.Pool
	volume *v1alpha1.Volume
}

func healthy(t *testing.T) fixture {
	t.Helper()
	authority, _, err := pki.GenerateAuthority()
	require.NoError(t, err)
	f := fixture{node: &v1alpha1.StorageNode{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, volume: &v1alpha1.Volume{Spec: v1alpha1.ImageSpec{
		Claim: &v1alpha1.NamespacedName{Namespace: "shop", Name: "db"}, Node: "a", State: v1alpha1.ImageReady, Size: resource.MustParse("1Gi"),
	}}}
	f.node.Status.NodeReport = kube.ReportOf(volume.NodeStatus{Pools: []volume.PoolStatus{
		{Name: "default", ID: "1", Size: 10 * volume.GiB, Free: 5 * volume.GiB, Used: volume.GiB, Room: 4 * volume.GiB, Reflinks: true},
	}})
	f.node.Status.Address, f.pool = "address", &f.node.Status.Pools[0]
	f.node.Status.ChangeTracking = &v1alpha1.ChangeTracking{Available: true}
	for _, name := range allChecks {
		f.node.Status.Checks = append(f.node.Status.Checks, v1alpha1.Check{Name: string(name)})
	}
	f.State = &State{
		Namespace: "satchel", HasDriver: true, Authority: authority,
		Lease: coordinationv1.LeaseSpec{HolderIdentity: new("leader_1"), RenewTime: new(metav1.NowMicro())},
		OwnPods: []corev1.Pod{{
			ObjectMeta: metav1.ObjectMeta{Name: "pod", Labels: map[string]string{v1alpha1.ComponentKey: "node"}}, Spec: corev1.PodSpec{NodeName: "a"},
			Status: corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
		}},
	}
	f.Facts = pending.Facts{
		Now: time.Now(), Images: []kube.Image{f.volume},
		Classes: []storagev1.StorageClass{{
			ObjectMeta: metav1.ObjectMeta{Name: "satchel"}, Provisioner: driver.Name, VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
		}},
		Hosts: []kube.Host{{Name: "a", Storage: f.node, Node: &corev1.Node{
			ObjectMeta: f.node.ObjectMeta, Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		}}},
		Claims: []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "new", UID: "uid"}, Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: new("satchel"),
			Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
		}}},
	}
	return f
}

// addNode adds a copy of the first node, with its Satchel pod.
func (f fixture) addNode(name string) (kube.Host, *corev1.Pod) {
	h, pod := kube.Host{Name: name, Node: f.Hosts[0].Node.DeepCopy(), Storage: f.node.DeepCopy()}, f.OwnPods[0].DeepCopy()
	h.Storage.Name, pod.Name, pod.Spec.NodeName = name, "pod-"+name, name
	f.Hosts, f.OwnPods = append(f.Hosts, h), append(f.OwnPods, *pod)
	return h, &f.OwnPods[len(f.OwnPods)-1]
}

// bind gives the claim the volume.
func (f fixture) bind() {
	f.volume.Spec.Name, f.Claims[0].Spec.VolumeName, f.Claims[0].Status.Phase = "pv", "pv", corev1.ClaimBound
}

// lines returns the findings that pass a filter, as an operator reads them.
func (f fixture) lines(keep func(Finding) bool) (lines []string) {
	for _, finding := range Diagnose(f.State, "satchel") {
		if keep(finding) {
			lines = append(lines, fmt.Sprintf("%s %s: %s", finding.Verdict, finding.Check, finding.Message))
		}
	}
	return lines
}

func isFault(f Finding) bool { return f.Verdict == Failure || f.Verdict == Warning }

func TestNodeThatDoesNotAnswerIsOneFault(t *testing.T) {
	const refused = "b cannot be reached at 10.0.0.2:9810: connection refused"
	silence := func() (fixture, kube.Host, *corev1.Pod) {
		f := healthy(t)
		f.addNode("c")
		b, pod := f.addNode("b")
		b.Storage.Status.Checks = []v1alpha1.Check{{Name: string(volume.CheckControllerLink), Problem: refused}}
		f.node.Status.Checks[slices.Index(allChecks, volume.CheckPeerLinks)].Problem = refused
		return f, b, pod
	}
	loopDevices := func(f Finding) bool { return f.Check == "Loop devices" }

	f, _, _ := silence()
	assert.Equal(t, []string{"failure Controller to nodes: b: " + refused}, f.lines(isFault))
	assert.Equal(t, []string{`unchecked Loop devices: Not tested on b: see "Controller to nodes" above`}, f.lines(loopDevices))

	f, _, pod := silence()
	pod.Status = corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{
		{Name: "satchel", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "OOMKilled"}}},
	}}
	assert.Equal(t, []string{
		"failure Pods: pod-b on b is not ready: container satchel has stopped for lack of memory (OOMKilled)",
	}, f.lines(isFault))

	f, b, pod := silence()
	b.Node.Status.Conditions, pod.Status.Conditions = nil, nil
	assert.Equal(t, []string{"warning Nodes: b is not ready. It holds no volume"}, f.lines(isFault))
	assert.Equal(t, []string{"ok Loop devices: Passed on all 2 ready nodes"}, f.lines(loopDevices))
	f.volume.Spec.Node = "b"
	assert.Equal(t, []string{
		"failure Nodes: b is not ready, and holds 1 volume", "failure Volumes: shop/db is unavailable, because b is down",
	}, f.lines(isFault))
}

func TestNothingIsOKOfNodesWhenNoneIsReady(t *testing.T) {
	f := healthy(t)
	f.Hosts[0].Node.Status.Conditions = nil
	for _, line := range f.lines(func(f Finding) bool { return f.Verdict == OK }) {
		assert.NotRegexp(t, "node|pool", line)
	}
}

func TestPendingClaimsAreGroupedByCause(t *testing.T) {
	f := healthy(t)
	for i := range 7 {
		claim := f.Claims[0].DeepCopy()
		if claim.Name = fmt.Sprint("data-", i); i >= 5 {
			claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
		}
		f.Claims = append(f.Claims, *claim)
	}
	assert.Equal(t, []string{
		"failure Claims: shop/data-5 and shop/data-6 are Pending: StorageClass satchel does not allow ReadWriteMany",
		"ok Claims: shop/new, shop/data-0, shop/data-1 and 3 more are Pending: " +
			"no pod uses the claim yet, and its pod's node decides where the volume goes",
	}, f.lines(func(f Finding) bool { return f.Check == "Claims" }))

	one := OfClaim(&f.Facts, &f.Claims[7], "satchel")
	require.Len(t, one, 1)
	assert.Equal(t, "shop/data-6 is Pending: StorageClass satchel does not allow ReadWriteMany", one[0].Message)
	f.bind()
	assert.Empty(t, OfClaim(&f.Facts, &f.Claims[0], "satchel"))
}

func TestDrainSettingsThatAreIgnoredAreNamed(t *testing.T) {
	warnings := func(drain, deadline, onDrain string) []string {
		f := healthy(t)
		f.Hosts[0].Node.Labels = map[string]string{v1alpha1.DrainKey: drain}
		f.Hosts[0].Node.Annotations = map[string]string{v1alpha1.DeadlineKey: deadline}
		f.Claims[0].Annotations = map[string]string{v1alpha1.OnDrainKey: onDrain}
		return f.lines(isFault)
	}
	assert.Empty(t, warnings("Stay", "4 min", " STAY "))
	assert.Empty(t, warnings("move", "", " "))
	assert.Equal(t, []string{
		`warning Drain settings: a has satchel.dev/drain="sty", which is ignored: a drain moves its volumes`,
		`warning Drain settings: a has satchel.dev/drain-deadline="240", which is ignored: the usual deadline applies`,
		`warning Drain settings: shop/new has satchel.dev/on-drain="keep", which is ignored: the class decides`,
	}, warnings("sty", "240", "keep"))
}

func TestHealthyClusterPassesEveryCheck(t *testing.T) {
	findings := Diagnose(healthy(t).State, "satchel")
	assert.Len(t, findings, 31)
	for _, finding := range findings {
		assert.Equal(t, OK, finding.Verdict, finding)
	}
}

func TestEachFaultIsFoundWithItsRemedy(t *testing.T) {
	failing := func(name volume.CheckName) func(fixture) {
		return func(f fixture) { f.node.Status.Checks[slices.Index(allChecks, name)].Problem = "broken" }
	}
	untracked := func(f fixture) { f.node.Status.ChangeTracking = &v1alpha1.ChangeTracking{Reason: "no BTF"} }
	standby := func(f fixture, state v1alpha1.StandbyState, owner driver.ProtectedVolume) {
		f.volume.Spec.Standby, owner.To = &v1alpha1.Standby{Node: "b"}, "b"
		f.volume.Status.Conditions = []metav1.Condition{{Type: v1alpha1.StandbyReady, Reason: string(state), Message: "advice"}}
		f.Standbys = standbys.Answers{
			"a": {Standbys: driver.Standbys{Protected: []driver.ProtectedVolume{owner}}}, "b": {Err: asknodes.ErrForbidden},
		}
	}
	following := driver.ProtectedVolume{Phase: volume.StandbyFollowing, LagSeconds: 1.52}
	failingToSend := driver.ProtectedVolume{Phase: volume.StandbyFailing, LagSeconds: 90, Problem: "the pool is full"}
	imported := func(phase importing.Phase) func(fixture) {
		return func(f fixture) { f.Imports = []importing.Record{{Claim: &f.Claims[0], Phase: phase}} }
	}
	down := func(f fixture) { f.Hosts[0].Node.Status.Conditions = nil }
	for _, test := range []struct {
		fault func(fixture)
		want  expected
	}{
		{func(f fixture) { f.Namespace = "" }, expected{"Installation", Failure, "no pods", "Install the chart"}},
		{func(f fixture) { f.HasDriver = false }, expected{"Installation", Failure, "CSIDriver", "helm upgrade"}},
		{func(f fixture) { f.Classes = nil }, expected{"Installation", Warning, "No StorageClass", "storageClasses"}},
		{func(f fixture) { f.Classes[0].Parameters = map[string]string{"pol": "x"} }, expected{"Installation", Failure, `did you mean "pool"`, "create it again"}},
		{func(f fixture) { f.Now = f.Now.Add(time.Hour) }, expected{"Controller", Failure, "No controller leads", "kubectl -n satchel logs"}},
		{func(f fixture) {
			f.OwnPods[0].Status = corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{
				Name:                 "satchel",
				State:                corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}},
				LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1, Message: "first\nlast\n"}},
			}}}
		}, expected{"Pods", Failure, "container satchel keeps crashing, last with exit code 1: last", "logs pod -c satchel --previous"}},
		{func(f fixture) {
			running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
			f.OwnPods[0].Status = corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{
				{Name: "provisioner", Ready: true, State: running}, {Name: "satchel", State: running},
			}}
		}, expected{"Pods", Failure, "container satchel runs, but fails its readiness probe", "logs pod -c satchel"}},
		{func(f fixture) { f.OwnPods[0].Status.Conditions = nil }, expected{"Pods", Failure, "not ready: kubelet has not reported", "describe pod pod"}},
		{func(f fixture) {
			f.Webhook, f.OwnPods[0].Status.Conditions = eviction.ErrSilent, nil
			f.OwnPods[0].Labels[v1alpha1.ComponentKey] = "controller"
		}, expected{"Webhook", Unchecked, "no controller pod is ready", ""}},
		{func(f fixture) { f.Authority = nil }, expected{"Authority", Failure, "no certificate", "logs"}},
		{func(f fixture) { f.Now = f.Now.AddDate(100, 0, 0) }, expected{"Authority", Failure, "expired on", "delete secret satchel-ca"}},
		{func(f fixture) { f.Webhook = eviction.ErrSilent }, expected{"Webhook", Failure, "no answer", "9812"}},
		{func(f fixture) { f.Webhook = errors.New("forbidden") }, expected{"Webhook", Unchecked, "forbidden", "pods/eviction"}},
		{down, expected{"Nodes", Failure, "not ready, and holds 1 volume", "`kubectl satchel lose node a`"}},
		{func(f fixture) { down(f); f.node.Status.State = v1alpha1.NodeCleaned }, expected{"Nodes", Failure, "a is lost", "give-up"}},
		{func(f fixture) { f.node.Status.Address = "" }, expected{"Nodes", Failure, "never reported", "9811"}},
		{func(f fixture) { f.node.Status.Checks = nil }, expected{"Loop devices", Unchecked, "Not tested on a yet", "within a minute"}},
		{failing(volume.CheckControllerLink), expected{"Controller to nodes", Failure, "a: broken", "9810"}},
		{failing(volume.CheckPeerLinks), expected{"Node to node", Failure, "a: broken", "each other"}},
		{failing(volume.CheckCertificate), expected{"Certificates", Failure, "a: broken", "clock"}},
		{failing(volume.CheckRegistration), expected{"Registration", Failure, "a: broken", "kubeletDir"}},
		{failing(volume.CheckPropagation), expected{"Mount propagation", Failure, "a: broken", "--make-rshared"}},
		{failing(volume.CheckLoopDevices), expected{"Loop devices", Failure, "a: broken", "modprobe"}},
		{failing(volume.CheckDirectIO), expected{"Direct I/O", Warning, "a: broken", "XFS"}},
		{func(f fixture) { f.node.Status.Guard = &v1alpha1.GuardStatus{Pod: "guard"} }, expected{"Guards", Failure, "data still on the node", "describe pod guard"}},
		{
			func(f fixture) {
				f.node.Status.Guard = &v1alpha1.GuardStatus{Pod: "guard", Passive: true, Message: "Refused"}
			},
			expected{"Guards", Warning, "Refused", "describe pod guard"},
		},
		{untracked, expected{"Change tracking", Warning, "on a find changes by hashing a volume's data: no BTF", "node.trackChanges"}},
		{func(f fixture) { f.node.Status.ChangeTracking = nil }, expected{"Change tracking", Warning, "its release", "still works"}},
		{func(f fixture) { f.pool.Reflinks = false }, expected{"Reflinks", OK, "tracks changes", ""}},
		{func(f fixture) { untracked(f); f.pool.Reflinks = false }, expected{"Reflinks", Warning, "no reflinks on 1 node,", "XFS"}},
		{func(f fixture) { f.pool.Problem = "read-only" }, expected{"Pools", Failure, "read-only", "lose pool a default"}},
		{func(f fixture) { f.pool.Short = true }, expected{"Pools", Failure, "Volumes use 1 GiB, and other files and the filesystem's own reserve 4 GiB", "move CLAIM"}},
		{func(f fixture) { f.pool.Room = resource.Quantity{} }, expected{"Pools", Warning, "no room", "Delete or move a volume, or free or grow the disk"}},
		{func(f fixture) { f.node.Spec.ClosedPools = []string{"default"} }, expected{"Pools", Warning, "operator's order", "pool open a default"}},
		{func(f fixture) { f.pool.Room = resource.MustParse("512Mi") }, expected{"Claims", Failure, "512 MiB left, 1 GiB asked", "pools"}},
		{func(f fixture) {
			f.Claims[0].Spec.VolumeName, f.Claims[0].Status.Phase = "pv", corev1.ClaimLost
		}, expected{"Claims", Warning, "shop/new is Lost: it is not bound to its PersistentVolume pv", "claimRef"}},
		{func(f fixture) {
			f.bind()
			f.Claims[0].Status.Capacity = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("512Mi")}
			f.volume.Spec.Size = resource.MustParse("512Mi")
		}, expected{"Growth", Failure, "shop/new has not grown from 512 MiB to 1 GiB", "resizer"}},
		{imported(importing.Done), expected{"Imports", OK, "None is unfinished", ""}},
		{imported(importing.Measuring), expected{"Imports", Warning, "The import of shop/new has not ended", "--undo"}},
		{imported(importing.Copying), expected{"Imports", Failure, "its pods cannot start", "`kubectl satchel import new -n shop`, or add --undo"}},
		{imported(importing.UndoSwitching), expected{"Imports", Failure, "The undoing of the import of shop/new", "import new -n shop --undo`"}},
		{func(f fixture) { f.SnapshotsHidden = true }, expected{"Snapshots", Unchecked, "may not list", "the right"}},
		{func(f fixture) {
			f.volume.Status.Conditions = []metav1.Condition{{Type: v1alpha1.VolumeIOLimited, Status: metav1.ConditionFalse, Message: "advice"}}
		}, expected{"I/O limits", Warning, "The limits of shop/db are not enforced on a", "advice"}},
		{func(f fixture) {
			f.volume.Status.Conditions = []metav1.Condition{{Type: v1alpha1.ImageHealthy, Status: metav1.ConditionFalse, Reason: "ReadOnly", Message: "advice"}}
		}, expected{"Volumes", Failure, "shop/db is unhealthy on a: ReadOnly", "advice"}},
		{func(f fixture) {
			f.Moves = []v1alpha1.Move{{Spec: v1alpha1.MoveSpec{Claim: f.volume.Spec.Claim}, Status: v1alpha1.MoveStatus{
				Conditions: []metav1.Condition{{Type: v1alpha1.MoveProgressing, Status: metav1.ConditionFalse, Message: "advice"}},
			}}}
		}, expected{"Moves", Warning, "shop/db", "advice"}},
		{func(f fixture) { standby(f, v1alpha1.StandbyInStep, following) }, expected{"Standbys", OK, "lag is 1.5s, on b", ""}},
		{func(f fixture) { standby(f, v1alpha1.StandbyInStep, driver.ProtectedVolume{}) }, expected{"Standbys", OK, "pods/proxy", ""}},
		{func(f fixture) { standby(f, v1alpha1.StandbyInStep, driver.ProtectedVolume{Fenced: true}) }, expected{"Standbys", Failure, "shop/db on a is fenced", "9810"}},
		{func(f fixture) { standby(f, v1alpha1.StandbyBehind, failingToSend) }, expected{"Standbys", Warning, "on b (1m30s behind) is not ready: Behind", "pool is full"}},
		{func(f fixture) { f.volume.Spec.Parameters.Standby = true }, expected{"Standbys", Warning, "shop/db is not ready: NoNode", "about to place"}},
		{func(f fixture) {
			standby(f, v1alpha1.StandbyInStep, following)
			f.volume.Status.Conditions = append(f.volume.Status.Conditions, metav1.Condition{Type: v1alpha1.ImageAvailable, Reason: "Lost"})
		}, expected{"Standbys", Warning, "out of reach, and has a standby on b", "failover CLAIM"}},
		{func(f fixture) {
			f.bind()
			f.Claims[0].Spec.VolumeAttributesClassName = new("gold")
		}, expected{"Attributes", Warning, `shop/new does not have VolumeAttributesClass gold: VolumeAttributesClass "gold" does not exist`, "works as before"}},
		{func(f fixture) { f.volume.Spec.State = v1alpha1.ImageOrphaned }, expected{"Orphans", Warning, "1 GiB of room is held by 1 orphan", "orphans"}},
	} {
		t.Run(test.want.Check+" "+test.want.Message, func(t *testing.T) {
			f := healthy(t)
			test.fault(f)
			found := slices.DeleteFunc(Diagnose(f.State, "kubectl satchel"), func(finding Finding) bool { return finding.Check != test.want.Check })
			require.Len(t, found, 1)
			assert.Equal(t, test.want.Verdict, found[0].Verdict)
			assert.Contains(t, found[0].Message, test.want.Message)
			assert.Contains(t, found[0].Remedy, test.want.Remedy)
		})
	}
}
