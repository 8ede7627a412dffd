//go:build apiserver

package cli_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/cli/importing"
	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/kube/workload"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
	"github.com/satchel-csi/satchel/test/framework/clustertest"
)

const (
	copyImage  = "satchel-copy"
	diaryImage = "diary"
	oldClass   = "local-path"
)

// importFixture runs pods that keep diaries in host paths, and the real program that copies them.
type importFixture struct {
	fixture

	// diaries has a *diary for each claim.
	diaries *sync.Map
	planner *importing.Planner
}

// part returns the fixture for a subtest.
func (s importFixture) part(t *testing.T) importFixture {
	t.Helper()
	s.t, s.planner = t, &importing.Planner{API: s.API, Namespace: s.Name, Options: importing.Options{Image: copyImage}}
	return s
}

// diary is a file to which every start of a pod adds a line.
type diary struct {
	old *corev1.PersistentVolume

	mu sync.Mutex
	// onOld is what the old volume must hold, and onNew what pods have added on the new one.
	onOld, onNew string
}

func (s importFixture) defineImages() {
	binary := framework.Binary(s.t)
	s.DefineImage(copyImage, func(ctx context.Context, pod *corev1.Pod, paths map[string]string, ready func()) *corev1.ContainerStateTerminated {
		ready()
		assert.True(s.t, pod.Spec.Volumes[0].PersistentVolumeClaim.ReadOnly, "the old volume is only read")
		report := filepath.Join(s.t.TempDir(), "report")
		args := slices.Clone(pod.Spec.Containers[0].Args)
		for i, arg := range args {
			if path, is := map[string]string{"/old": paths["old"], "/new": paths["new"], corev1.TerminationMessagePathDefault: report}[arg]; is {
				args[i] = path
			}
		}
		cmd := exec.CommandContext(ctx, binary, args...)
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		_ = cmd.Run() // the exit code tells
		message, _ := os.ReadFile(report)
		return &corev1.ContainerStateTerminated{ExitCode: int32(cmd.ProcessState.ExitCode()), Message: string(message)}
	})
	s.DefineImage(diaryImage, func(_ context.Context, pod *corev1.Pod, paths map[string]string, ready func()) *corev1.ContainerStateTerminated {
		for _, v := range pod.Spec.Volumes {
			if v.PersistentVolumeClaim != nil {
				if err := s.diary(v.PersistentVolumeClaim.ClaimName).write(paths[v.Name], pod); err != nil {
					s.t.Errorf("pod %s starts: %v", pod.Name, err)
				}
			}
		}
		ready()
		return nil
	})
}

func (s importFixture) diary(claim string) *diary {
	found, _ := s.diaries.Load(claim)
	return found.(*diary)
}

// write fails on an empty or unfinished copy, and on one that lacks a later line of the old volume.
func (d *diary) write(folder string, pod *corev1.Pod) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	want, added := d.onOld+d.onNew, &d.onNew
	if folder == d.old.Spec.HostPath.Path {
		want, added = d.onOld, &d.onOld
	}
	path := filepath.Join(folder, "diary")
	if found, err := os.ReadFile(path); err != nil || string(found) != want {
		return fmt.Errorf("%s holds %q and not %q: %w", path, found, want, err)
	}
	line := string(pod.UID) + "\n"
	*added += line
	return os.WriteFile(path, []byte(want+line), 0o600)
}

func oldClaimSpec() corev1.PersistentVolumeClaimSpec {
	spec := clustertest.ClaimSpec(sandbox.Volume{Size: 16 * volume.MiB})
	spec.StorageClassName = new(oldClass)
	return spec
}

// addOldVolume reserves a folder with a diary, on the first node, for a claim.
func (s importFixture) addOldVolume(claim string, spec corev1.PersistentVolumeClaimSpec) {
	folder := s.t.TempDir()
	d := &diary{onOld: claim + "\n"}
	require.NoError(s.t, os.WriteFile(filepath.Join(folder, "diary"), []byte(d.onOld), 0o600))
	d.old = &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: s.Name + "-" + claim}, Spec: corev1.PersistentVolumeSpec{
		StorageClassName: oldClass, AccessModes: spec.AccessModes, Capacity: spec.Resources.Requests,
		ClaimRef:                      &corev1.ObjectReference{Namespace: s.Name, Name: claim},
		PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
		PersistentVolumeSource:        corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: folder}},
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{string(s.Nodes[0].Name)}}},
		}}}},
	}}
	s.Add(s.t, d.old)
	s.diaries.Store(claim, d)
	clustertest.Eventually(s.t, func(t *assert.CollectT) {
		assert.Equal(t, corev1.VolumeAvailable, s.volume(t, d.old.Name).Status.Phase)
	})
}

func (s importFixture) addOldClaim(name string, spec corev1.PersistentVolumeClaimSpec) *corev1.PersistentVolumeClaim {
	s.addOldVolume(name, spec)
	claim := &corev1.PersistentVolumeClaim{Spec: spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: s.Name, Name: name, Labels: map[string]string{"team": "a"}, Annotations: map[string]string{"note": "kept"},
	}}
	s.Add(s.t, claim)
	clustertest.Eventually(s.t, func(t *assert.CollectT) { assert.Equal(t, corev1.ClaimBound, s.claim(t, name).Status.Phase) })
	return claim
}

func (s importFixture) diaryTemplate(name string, claims ...clustertest.Claim) corev1.PodTemplateSpec {
	template := s.Template(name, claims...)
	template.Spec.Containers[0].Image, template.Spec.Containers[0].Resources = diaryImage, corev1.ResourceRequirements{}
	return template
}

// addOldSet runs a StatefulSet, which makes a claim again as soon as it is missing.
func (s importFixture) addOldSet(name string, replicas int32, spec corev1.PersistentVolumeClaimSpec, templates ...string) {
	template := s.diaryTemplate(name)
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, Name: name}, Spec: appsv1.StatefulSetSpec{
		Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template,
	}}
	for _, prefix := range templates {
		set.Spec.VolumeClaimTemplates = append(set.Spec.VolumeClaimTemplates, corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: prefix}, Spec: spec})
		for i := range replicas {
			s.addOldVolume(fmt.Sprintf("%s-%s-%d", prefix, name, i), spec)
		}
	}
	s.Add(s.t, set)
	s.t.Cleanup(func() {
		require.NoError(s.t, s.API.Get(context.WithoutCancel(s.t.Context()), client.ObjectKeyFromObject(set), set))
		assert.Empty(s.t, set.Annotations, "an import has left a mark on the StatefulSet")
	})
	s.awaitReady(name, int(replicas))
}

func (s importFixture) awaitReady(app string, count int) (pods []corev1.Pod) {
	s.t.Helper()
	clustertest.Eventually(s.t, func(t *assert.CollectT) {
		var list corev1.PodList
		require.NoError(t, s.API.List(s.t.Context(), &list, client.InNamespace(s.Name), client.MatchingLabels{"app": app}))
		pods = slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return !workload.Ready(&pod) || pod.DeletionTimestamp != nil })
		assert.Len(t, pods, count)
	})
	return pods
}

func (s importFixture) claim(t require.TestingT, name string) *corev1.PersistentVolumeClaim {
	var claim corev1.PersistentVolumeClaim
	require.NoError(t, s.API.Get(s.t.Context(), client.ObjectKey{Namespace: s.Name, Name: name}, &claim))
	return &claim
}

func (s importFixture) volume(t require.TestingT, name string) *corev1.PersistentVolume {
	var pv corev1.PersistentVolume
	require.NoError(t, s.API.Get(s.t.Context(), client.ObjectKey{Name: name}, &pv))
	return &pv
}

// requireBound checks a claim's volume from both sides, and returns it.
func (s importFixture) requireBound(name string, policy corev1.PersistentVolumeReclaimPolicy) *corev1.PersistentVolume {
	s.t.Helper()
	claim := s.claim(s.t, name)
	require.Equal(s.t, corev1.ClaimBound, claim.Status.Phase, name)
	assert.NotContains(s.t, claim.Annotations, v1alpha1.ImportKey)
	assert.NotContains(s.t, claim.Annotations, v1alpha1.RebindKey)
	pv := s.volume(s.t, claim.Spec.VolumeName)
	assert.Equal(s.t, claim.UID, pv.Spec.ClaimRef.UID, name)
	assert.Equal(s.t, policy, pv.Spec.PersistentVolumeReclaimPolicy, name)
	return pv
}

func (s importFixture) requireImported(claim string) *corev1.PersistentVolume {
	s.t.Helper()
	d := s.diary(claim)
	assert.Equal(s.t, d.old.UID, s.requireBound(claim+"-before-import", corev1.PersistentVolumeReclaimRetain).UID)
	pv := s.requireBound(claim, corev1.PersistentVolumeReclaimDelete)
	require.NotNil(s.t, pv.Spec.CSI)
	var resource v1alpha1.Volume
	require.NoError(s.t, s.API.Get(s.t.Context(), client.ObjectKey{Name: pv.Spec.CSI.VolumeHandle}, &resource))
	assert.Equal(s.t, claim, resource.Spec.Claim.Name)

	d.mu.Lock()
	defer d.mu.Unlock()
	assert.NotEmpty(s.t, d.onNew, "a pod has run on the new volume")
	kept, err := os.ReadFile(filepath.Join(d.old.Spec.HostPath.Path, "diary"))
	require.NoError(s.t, err)
	assert.Equal(s.t, d.onOld, string(kept))
	return pv
}

func (s importFixture) requireUndone(claim string) {
	s.t.Helper()
	d := s.diary(claim)
	pv := s.requireBound(claim, corev1.PersistentVolumeReclaimDelete)
	assert.Equal(s.t, d.old.UID, pv.UID)
	assert.NotContains(s.t, pv.Annotations, v1alpha1.ImportRecordKey)
	assert.Equal(s.t, oldClass, *s.claim(s.t, claim).Spec.StorageClassName)
	require.Error(s.t, s.API.Get(s.t.Context(), client.ObjectKey{Namespace: s.Name, Name: claim + "-before-import"}, &corev1.PersistentVolumeClaim{}))
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.onNew != "" {
		assert.NotNil(s.t, s.requireBound(claim+"-after-import", corev1.PersistentVolumeReclaimRetain).Spec.CSI)
	}
}

// requireTidy checks that no import has left a hold or a pod.
func (s importFixture) requireTidy() {
	s.t.Helper()
	var policies admissionv1.ValidatingAdmissionPolicyList
	var bindings admissionv1.ValidatingAdmissionPolicyBindingList
	var pods corev1.PodList
	for _, list := range []client.ObjectList{&policies, &bindings, &pods} {
		require.NoError(s.t, s.API.List(s.t.Context(), list, client.HasLabels{v1alpha1.ImportKey}))
	}
	assert.Empty(s.t, policies.Items)
	assert.Empty(s.t, bindings.Items)
	assert.Empty(s.t, pods.Items)
}

func importArgs(subject string, flags ...string) []string {
	if !slices.Contains(flags, "--undo") {
		flags = append(flags, "--image", copyImage)
	}
	return append([]string{"import", subject}, flags...)
}

func lineOf(output, text string) int {
	return slices.IndexFunc(strings.Split(output, "\n"), func(line string) bool { return strings.Contains(line, text) })
}
