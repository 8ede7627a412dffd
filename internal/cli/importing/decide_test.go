package importing

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	applyv1 "k8s.io/client-go/applyconfigurations/core/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/driver"
	"github.com/satchel-csi/satchel/internal/copyreport"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework/fakeapi"
)

func storage(size string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
}

// pair returns a claim and its volume, bound to each other.
func pair(name, volumeName string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name + "/" + volumeName)},
		Spec: corev1.PersistentVolumeClaimSpec{
			VolumeName: volumeName, StorageClassName: new("local-path"),
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: storage("1Gi")},
		},
		Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, Capacity: storage("1Gi")},
	}
	return claim, &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: volumeName}, Spec: corev1.PersistentVolumeSpec{
		Capacity: storage("1Gi"), PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
		ClaimRef: &corev1.ObjectReference{Namespace: "shop", Name: name, UID: claim.UID},
	}}
}

func onNode(key, node string) *corev1.VolumeNodeAffinity {
	return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
	}}}}
}

func podOwnedBy(kind string) corev1.Pod {
	pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db-0"}, Spec: corev1.PodSpec{
		NodeName: "a",
		Volumes:  []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}},
	}}
	if kind != "" {
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: kind, Name: "db", Controller: new(true)}}
	}
	return pod
}

// at returns the cluster as it is when all is well in a phase, with no pod.
func at(phase Phase) observed {
	claim, old := pair("data", "old")
	o := observed{claim: claim, old: old, Record: Record{
		ID: "id", Phase: phase, Claim: remembered(claim), Class: "satchel", Size: volume.GiB, Format: volume.Ext4,
		Copier: Copier{Node: "a"}, Owners: []Owner{{Kind: "StatefulSet", Name: "db"}}, WasReady: true,
	}}
	if phase.Holds() {
		o.holds, o.inForce = o.hold(), true
	}
	if phase == Measuring || phase == Stopping {
		return o
	}
	o.before, o.old = pair(o.Before(), "old")
	o.OldPolicy, o.old = corev1.PersistentVolumeReclaimDelete, withPolicy(o.old, corev1.PersistentVolumeReclaimRetain)
	o.claim, o.copy = pair("data", "new")
	if phase.Holds() {
		o.claim.Annotations = map[string]string{v1alpha1.ImportKey: o.ID}
	}
	if phase != Copying {
		o.Copy = &Copy{Volume: "new", Policy: corev1.PersistentVolumeReclaimDelete, Claim: o.claim.UID}
	}
	return o
}

func ended(pod *corev1.Pod, code int32, report copyreport.Report) *corev1.Pod {
	exit := &corev1.ContainerStateTerminated{ExitCode: code, Message: string(report.Line())}
	pod.Spec.SchedulingGates = nil
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: Container, State: corev1.ContainerState{Terminated: exit}}}
	return pod
}

func (s *step) String() string {
	words := []string{string(s.verb)}
	if s.object != nil {
		words = append(words, s.object.GetName())
	}
	if pv, is := s.object.(*corev1.PersistentVolume); is {
		words = append(words, string(pv.Spec.PersistentVolumeReclaimPolicy), "for", pv.Spec.ClaimRef.Name)
		if r, _ := recordOn(pv); r != nil {
			words = append(words, "in", string(r.Phase))
		}
	}
	return fmt.Sprintf("%s; %s; %v", strings.Join(words, " "), s.news, s.failure)
}

func TestDecide(t *testing.T) {
	done := copyreport.Report{Phase: copyreport.Done}
	copyEnds := func(code int32, report copyreport.Report) func(*observed) {
		return func(o *observed) { o.copier = ended(o.copyingPod(o.claim.UID, o.contents), code, report) }
	}
	used := func(kind string) func(*observed) {
		return func(o *observed) { o.users = []corev1.Pod{podOwnedBy(kind)} }
	}
	owner := func(replicas int64) func(*observed) {
		return func(o *observed) {
			o.owners = []*unstructured.Unstructured{{Object: map[string]any{
				"metadata": map[string]any{"name": "db"}, "spec": map[string]any{"replicas": replicas},
			}}}
		}
	}
	replicas := func(start, count int32) func(*observed) {
		return func(o *observed) {
			set := &appsv1.StatefulSet{TypeMeta: metav1.TypeMeta{Kind: "StatefulSet"}, ObjectMeta: metav1.ObjectMeta{Name: "db"}}
			set.Spec.Replicas, set.Spec.Ordinals = &count, &appsv1.StatefulSetOrdinals{Start: start}
			set.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}}}
			object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(set)
			require.NoError(t, err)
			o.Claim.Name, o.owners = "data-db-2", []*unstructured.Unstructured{{Object: object}}
		}
	}
	unschedulableWithVolumeOn := func(node string) func(*observed) {
		return func(o *observed) {
			o.copy.Spec.NodeAffinity = onNode(driver.TopologyKey, node)
			o.copier = o.copyingPod(o.claim.UID, o.contents)
			o.copier.Spec.SchedulingGates = nil
			o.copier.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}
		}
	}
	woken := func(o *observed) { o.owners[0].SetAnnotations(map[string]string{v1alpha1.WakeKey: "now"}) }
	failedOver := func(o *observed) { o.contents.FailedOverTo++ }
	type edits = []func(*observed)
	for name, c := range map[string]struct {
		phase Phase
		edits edits
		want  string
	}{
		"the data is measured beside its pod": {Measuring, edits{used("StatefulSet")}, "^create satchel-import-id"},
		"a volume that another node has is not": {
			Measuring,
			edits{used("StatefulSet"), func(o *observed) { o.Copier.Node = "b" }},
			"^patch old Delete for data in Stopping",
		},
		"a filesystem needs room for itself": {Measuring, edits{func(o *observed) {
			o.copier = ended(o.measuringPod(), 0, copyreport.Report{Phase: copyreport.Done, Bytes: copyreport.Count{Total: 1000 << 20}})
		}}, "^delete satchel-import-id.*pass --size 1078Mi"},
		"an image that cannot be pulled stops no pod": {Measuring, edits{func(o *observed) {
			o.copier = ended(o.measuringPod(), 0, done)
			o.copier.Status.ContainerStatuses[0].State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}}
		}}, "^delete .*--image"},

		"no pod goes before the hold is in force": {Stopping, edits{used("StatefulSet"), func(o *observed) { o.inForce = false }}, "^wait"},
		"a pod is evicted":                        {Stopping, edits{used("StatefulSet")}, "^evict db-0"},
		"its owner is noted first":                {Stopping, edits{used("ReplicaSet")}, "^patch old Delete for data in Stopping"},
		"but not a Job, which makes no pod again": {Stopping, edits{used("Job")}, "^wait.*let it finish"},
		"a bare pod is left to its user":          {Stopping, edits{used("")}, "^wait.*no controller"},
		"a bare pod that has ended is not":        {Stopping, edits{used(""), func(o *observed) { o.users[0].Status.Phase = corev1.PodFailed }}, "^evict"},
		"one write retains and reserves":          {Stopping, nil, "^patch old Retain for data-before-import in Copying"},
		"a claim that was replaced is left alone": {Stopping, edits{func(o *observed) { o.claim.UID = "other" }}, "^end.*--undo"},

		"a policy that was set back is mended before a deletion": {Copying, edits{func(o *observed) {
			o.claim, _ = pair("data", "old")
			o.old = withPolicy(o.old, corev1.PersistentVolumeReclaimDelete)
		}}, "^patch old Retain"},
		"a stranger's claim is not filled":                    {Copying, edits{func(o *observed) { o.claim.Annotations = nil }}, "^end.*made by something else"},
		"the binder is hurried":                               {Copying, edits{func(o *observed) { o.before.Status.Phase = corev1.ClaimPending }}, "^wake data-before-import"},
		"a missing hold is made again":                        {Copying, edits{copyEnds(0, done), func(o *observed) { o.holds = nil }}, "^create satchel-import-id"},
		"a verified copy is recorded":                         {Copying, edits{copyEnds(0, done)}, "^patch old Retain for data-before-import in Switching"},
		"not if a pod may have written":                       {Copying, edits{copyEnds(0, done), used("StatefulSet")}, "^delete satchel-import-id; ; <nil>"},
		"not if it filled another claim":                      {Copying, edits{copyEnds(0, done), func(o *observed) { o.claim.UID = "later" }}, "^delete satchel-import-id; ; <nil>"},
		"not if the volume has failed over":                   {Copying, edits{copyEnds(0, done), failedOver}, "^delete satchel-import-id; ; <nil>"},
		"not on an exit code alone":                           {Copying, edits{copyEnds(0, copyreport.Report{Phase: copyreport.Verifying})}, "^delete .*not said that it is done"},
		"not on a report alone":                               {Copying, edits{copyEnds(137, done)}, "^delete .*exit code 137"},
		"an interrupted copy runs again":                      {Copying, edits{copyEnds(1, copyreport.Report{Interrupted: true})}, "^delete satchel-import-id; ; <nil>"},
		"a failed one says why":                               {Copying, edits{copyEnds(1, copyreport.Report{Error: "bad disk"})}, "^delete .*bad disk"},
		"a larger size grows the volume":                      {Copying, edits{func(o *observed) { o.Size *= 2 }}, "^patch data; Growing"},
		"a volume that a drain has taken away must come back": {Copying, edits{unschedulableWithVolumeOn("b")}, "^end.*satchel move data -n shop --to a"},
		"a pod that lacks something else is waited for":       {Copying, edits{unschedulableWithVolumeOn("a")}, "^wait.*to start"},
		"and the copy waits for that": {Copying, edits{func(o *observed) {
			o.Size, o.claim.Spec.Resources.Requests, o.warning = 2*volume.GiB, storage("2Gi"), "no room"
		}}, "^wait.*no room"},

		"a template's claim stays":                             {Switching, nil, "in Starting"},
		"a manifest's is replaced once its volume is retained": {Switching, edits{func(o *observed) { o.KeepSpec = true }}, "^patch new Retain for data"},
		"no pod starts on a volume that has failed over":       {Switching, edits{failedOver}, "^end.*may lack data.*--undo"},
		"a volume that is being moved is waited for":           {Switching, edits{func(o *observed) { o.copy = nil }}, "^wait"},

		"an owner is woken":              {Starting, edits{owner(1)}, "^wake db"},
		"unless it was scaled to zero":   {Starting, edits{owner(0)}, "in Done"},
		"or to below this replica":       {Starting, edits{replicas(0, 2)}, "in Done"},
		"which may be counted from one":  {Starting, edits{replicas(1, 2)}, "^wake db"},
		"a pod that was ready must be":   {Starting, edits{used("StatefulSet")}, "^wait.*to be ready"},
		"one that was not need only run": {Starting, edits{used("StatefulSet"), func(o *observed) { o.WasReady = false }}, "in Done"},
		"a late pod is never let run":    {Done, edits{func(o *observed) { o.copier = o.copyingPod(o.claim.UID, o.contents) }}, "^delete satchel-import-id"},
		"a late wake is taken back":      {Done, edits{owner(1), woken}, "^unwake db"},
		"also after an undoing":          {undone, edits{owner(1), woken}, "^unwake db"},
		"a late hold is lifted":          {undone, edits{func(o *observed) { o.holds = o.hold() }}, "^delete satchel-undo-import-id"},

		"the import's hold does not serve its undoing": {UndoStopping, edits{func(o *observed) { o.holds = o.in(Copying).hold() }}, "^create satchel-undo-import-id"},
		"later writes are retained":                    {UndoSwitching, nil, "^patch new Retain"},
		"also while their volume cannot be seen":       {UndoSwitching, edits{func(o *observed) { o.copy = nil }}, "^wait"},
		"an unfinished copy is not":                    {UndoSwitching, edits{func(o *observed) { o.Copy, o.copy = nil, nil }}, "^delete data;"},
		"an old volume without its claim stays Retain": {UndoStarting, edits{func(o *observed) { o.claim, o.copy = nil, nil }}, "^patch old Retain for data-before-import;"},
	} {
		t.Run(name, func(t *testing.T) {
			o := at(c.phase)
			for _, edit := range c.edits {
				edit(&o)
			}
			assert.Regexp(t, c.want, decide(o).String())
		})
	}
}

func TestContentsChangeOnlyWhenWritesMayBeLost(t *testing.T) {
	read := func(name string, edit func(*v1alpha1.Volume)) Contents {
		resource := fakeapi.Volume(name, "a")
		edit(resource)
		contents, err := contentsOf(t.Context(), fakeapi.New(t, resource), fakeapi.PersistentVolume(resource))
		require.NoError(t, err)
		return contents
	}
	verified := read("first", func(*v1alpha1.Volume) {})
	assert.Equal(t, verified, read("first", func(v *v1alpha1.Volume) { v.Spec.Node, v.Spec.Generation = "b", 2 }))
	assert.NotEqual(t, verified, read("replacement", func(*v1alpha1.Volume) {}))
	assert.NotEqual(t, verified, read("first", func(v *v1alpha1.Volume) {
		v.Status.LastFailover = &v1alpha1.Failover{Instant: metav1.NowMicro()}
	}))
}

func TestClaimsKeepWhatIsTheWorkloads(t *testing.T) {
	r := at(Switching).Record
	r.Claim.Labels = map[string]string{"app": "db"}
	r.Claim.OwnerReferences = []metav1.OwnerReference{{Kind: "Cluster", Name: "db"}}
	r.Claim.Annotations = map[string]string{
		"note": "kept", "pv.kubernetes.io/bind-completed": "yes", storagehelpers.AnnSelectedNode: "b",
		corev1.BetaStorageClassAnnotation: "local-path", v1alpha1.RestoreFromKey: "s3",
	}
	r.Claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany}
	r.Claim.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "VolumeSnapshot", Name: "seed"}

	empty := r.emptyClaim()
	assert.Equal(t, map[string]string{"note": "kept", storagehelpers.AnnSelectedNode: "a", v1alpha1.ImportKey: "id"}, empty.Annotations)
	assert.Equal(t, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, empty.Spec.AccessModes)
	assert.Nil(t, empty.Spec.DataSource)
	assert.True(t, r.rebinds())
	assert.Equal(t, r.Claim.Spec.AccessModes, r.finalClaim().Spec.AccessModes)

	r.KeepSpec = true
	final, spec := r.finalClaim(), r.Claim.Spec
	spec.VolumeName = "new"
	assert.Equal(t, spec, final.Spec)
	assert.Equal(t, "local-path", final.Annotations[corev1.BetaStorageClassAnnotation])
	assert.Equal(t, r.Claim.Labels, final.Labels)
	assert.Equal(t, r.Claim.OwnerReferences, final.OwnerReferences)

	r.Claim.Name = strings.Repeat("a.", 126) + "a"
	assert.Len(t, r.Before(), 253)
}

func TestServerSideApplyCanStillChangeTheClaim(t *testing.T) {
	api := fake.NewClientBuilder().WithReturnManagedFields().Build()
	apply := func(chart string) error {
		manifest := applyv1.PersistentVolumeClaim("data", "shop").WithLabels(map[string]string{"chart": chart})
		return api.Apply(t.Context(), manifest, client.FieldOwner("helm"))
	}
	o := at(Starting)
	require.NoError(t, apply("1"))
	require.NoError(t, api.Get(t.Context(), o.key("data"), o.claim))
	require.NoError(t, api.Delete(t.Context(), o.claim))
	o.Claim = remembered(o.claim)
	o.claim = o.finalClaim()
	require.NoError(t, api.Create(t.Context(), o.claim))
	require.ErrorContains(t, apply("2"), "conflict")

	require.NoError(t, decide(o).take(t.Context(), api))
	assert.NoError(t, apply("2"))
}

func TestRecordIsReadOrRefused(t *testing.T) {
	o := at(Done)
	pv := o.on(o.old)
	r, err := recordOn(pv)
	require.NoError(t, err)
	assert.Equal(t, o.Copy, r.Copy)

	stored := pv.Annotations[v1alpha1.ImportRecordKey]
	for text, want := range map[string]string{
		`{"version":2,"claim":[]}`: "use a newer satchel",
		stored[:40]:                "is damaged",
		strings.Replace(stored, `"Done"`, `"Other"`, 1): "is damaged",
	} {
		pv.Annotations[v1alpha1.ImportRecordKey] = text
		_, err := recordOn(pv)
		assert.ErrorContains(t, err, want)
	}
}
