//go:build apiserver

package cli_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/yaml"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/cli/importing"
	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework/clustertest"
)

func importsClaims(f fixture) {
	s := importFixture{fixture: f, diaries: &sync.Map{}}
	s.node()
	s.node()
	s.RunProvisioner(s.t)
	s.RunResizer(s.t)
	s.defineImages()
	// These mostly wait, so they run together however few cores there are. With no limit, each would spend its
	// patience waiting for the others.
	together := func(plays map[string]func(importFixture)) {
		var running errgroup.Group
		running.SetLimit(10)
		for name, play := range plays {
			running.Go(func() error {
				s.t.Run(name, func(t *testing.T) { play(s.part(t)) })
				return nil
			})
		}
		require.NoError(s.t, running.Wait())
	}
	s.t.Run("refusals", func(t *testing.T) { importRefusesEarly(s.part(t)) })
	var writes int
	together(map[string]func(importFixture){
		"statefulset": importGoesReplicaByReplica, "manifest": importKeepsAManifestsSpec, "size": importFindsTooSmallASize,
		"budget": importRespectsBudgets, "two runs": twoImportsShareTheWork,
		"killed at every write": func(s importFixture) { writes = importSurvivesEveryKill(s) },
	})
	undoings := map[string]func(importFixture){}
	for n := 1; n <= writes; n++ {
		undoings[fmt.Sprintf("undone after %d writes", n)] = func(s importFixture) { importIsUndoneAfter(s, n) }
	}
	together(undoings)
	s.requireTidy()
}

func importGoesReplicaByReplica(s importFixture) {
	t := s.t
	s.addOldSet("db", 2, oldClaimSpec(), "data", "wal")
	pods := s.awaitReady("db", 2)

	plan := s.must(importArgs(" STS/db", "--dry-run")...)
	assert.Regexp(t, `\ndata-db-1 +`+string(s.Nodes[0].Name)+` +16Mi +db-1 +copy from local-path to class satchel\n`, plan)
	assert.Contains(t, plan, "New replicas of StatefulSet db still get the class of its template")
	s.refused("nothing was changed", importArgs("statefulset/db")...)
	assert.Equal(t, pods, s.awaitReady("db", 2))
	assert.NotContains(t, s.volume(t, s.diary("data-db-1").old.Name).Labels, v1alpha1.ImportKey)

	output := s.must(importArgs("statefulset/db", "--yes")...)
	assert.Less(t, lineOf(output, "wal-db-1: Copied and verified"), lineOf(output, "Evicting pod db-0"), output)
	assert.Contains(t, output, "kubectl delete pvc data-db-0-before-import")
	claims := []string{"data-db-0", "wal-db-0", "data-db-1", "wal-db-1"}
	for _, claim := range claims {
		s.requireImported(claim)
		assert.Equal(t, "satchel", *s.claim(t, claim).Spec.StorageClassName)
		assert.Equal(t, 3, strings.Count(s.diary(claim).onOld+s.diary(claim).onNew, "\n"), "the pod has restarted once")
	}
	assert.Contains(t, s.must(importArgs("statefulset/db")...), "nothing: it is imported")

	assert.Contains(t, s.refused("nothing was changed", importArgs("statefulset/db", "--undo")...), "LOSES what was written")
	s.must(importArgs("statefulset/db", "--undo", "--yes")...)
	for _, claim := range claims {
		s.requireUndone(claim)
	}
	assert.Contains(t, s.must(importArgs("statefulset/db", "--undo")...), "Nothing to undo")
}

func importKeepsAManifestsSpec(s importFixture) {
	t := s.t
	claim := s.addOldClaim("uploads", oldClaimSpec())
	manifest, err := yaml.Marshal(corev1.PersistentVolumeClaim{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"}, Spec: oldClaimSpec(),
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, Name: claim.Name, Labels: claim.Labels},
	})
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "claim.yaml")
	require.NoError(t, os.WriteFile(path, manifest, 0o600))
	s.Kubectl(t, "apply", "-f", path).Wait(t)
	template := s.diaryTemplate("wiki", clustertest.Claim{Object: claim})
	s.Add(t, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, Name: "wiki"}, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template,
	}})
	s.awaitReady("wiki", 1)

	assert.Contains(t, s.must(importArgs("pvc/uploads", "--yes", "--size", "32Mi")...), `keeps the class name "local-path"`)
	pv := s.requireImported("uploads")
	after := s.claim(t, "uploads")
	assert.Equal(t, claim.Labels, after.Labels)
	assert.Equal(t, "kept", after.Annotations["note"])
	assert.Equal(t, "32Mi", after.Status.Capacity.Storage().String())
	s.Kubectl(t, "apply", "-f", path).Wait(t)
	s.Kubectl(t, "apply", "--server-side", "-f", path).Wait(t)

	// The claim names a class that is not Satchel's, and can do all that any other can.
	s.must("move", "uploads", "--to", string(s.Nodes[1].Name))
	s.AwaitPod(t, "wiki", s.Nodes[1])
	d := s.diary("uploads")
	snapshot, err := s.Nodes[1].Snapshot(t.Context(), sandbox.Volume{ID: volume.ID(pv.Spec.CSI.VolumeHandle)}, "uploads")
	require.NoError(t, err)
	s.must("restore", "uploads", "--from", string(snapshot), "--yes")
	s.awaitReady("wiki", 1)
	assert.NotEqual(t, pv.Spec.CSI.VolumeHandle, s.volume(t, pv.Name).Spec.CSI.VolumeHandle)

	s.must(importArgs("uploads", "--undo", "--yes")...)
	s.requireUndone("uploads")
	// A Deployment's next pod may start too early for a move or a restore, and be replaced once more.
	assert.GreaterOrEqual(t, strings.Count(d.onNew, "\n"), 3)
	s.Kubectl(t, "apply", "-f", path).Wait(t)
}

func importFindsTooSmallASize(s importFixture) {
	t := s.t
	overfill := func(claim string) {
		data := []byte(strings.Repeat("x", int(20*volume.MiB)))
		require.NoError(t, os.WriteFile(filepath.Join(s.diary(claim).old.Spec.HostPath.Path, "large"), data, 0o600))
	}
	s.addOldSet("full", 1, oldClaimSpec(), "data", "wal")
	overfill("wal-full-0")
	pod := s.awaitReady("full", 1)[0]
	advised := func(output string) string { return regexp.MustCompile(`--size (\S+)`).FindStringSubmatch(output)[1] }
	output := s.refused("pass --size", importArgs("sts/full", "--yes")...)
	assert.NotContains(t, output, "CANNOT START")
	assert.Equal(t, pod.UID, s.awaitReady("full", 1)[0].UID)
	s.must(importArgs("sts/full", "--yes", "--size", advised(output))...)
	s.requireImported("wal-full-0")

	// No second pod can measure this one, so the volume must grow.
	exclusive := oldClaimSpec()
	exclusive.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod}
	s.addOldSet("alone", 1, exclusive, "data")
	overfill("data-alone-0")
	output = s.refused("does not fit in 16 MiB: pass --size", importArgs("data-alone-0", "--yes")...)
	assert.Contains(t, output, "CANNOT START")
	small := s.claim(t, "data-alone-0").Spec.VolumeName
	s.must(importArgs("data-alone-0", "--size", advised(output))...)
	assert.Equal(t, small, s.requireImported("data-alone-0").Name)
}

func importRespectsBudgets(s importFixture) {
	t := s.t
	s.addOldSet("held", 1, oldClaimSpec(), "data")
	pod := s.awaitReady("held", 1)[0]
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, Name: "held"}, Spec: policyv1.PodDisruptionBudgetSpec{
		MinAvailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "held"}},
	}}
	s.Add(t, budget)
	clustertest.Eventually(t, func(c *assert.CollectT) {
		require.NoError(c, s.API.Get(t.Context(), client.ObjectKeyFromObject(budget), budget))
		assert.Positive(c, budget.Status.ObservedGeneration)
	})
	assert.Contains(t, s.must(importArgs("sts/held", "--dry-run")...), "A disruption budget keeps pod held-0")

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	warned := display{warn: func(warning string) {
		if strings.Contains(warning, "disruption budget") {
			stop()
		}
	}}
	require.ErrorIs(t, s.runImport(ctx, s.API, "data-held-0", false, warned), context.Canceled)
	s.must(importArgs("sts/held", "--undo")...)
	s.requireUndone("data-held-0")
	assert.Equal(t, pod.UID, s.awaitReady("held", 1)[0].UID)
}

func importRefusesEarly(s importFixture) {
	t := s.t
	shared := oldClaimSpec()
	shared.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
	s.addOldClaim("shared", shared)
	idle := s.addOldClaim("idle", oldClaimSpec())
	s.AddClaim(t, s.Nodes[0], sandbox.Volume{Name: "native", Size: 16 * volume.MiB})

	assert.Contains(t, s.must(importArgs("native")...), "already has a Satchel volume")
	s.refused("there is no claim", importArgs("typo")...)
	s.refused("`sharing: node`", importArgs("shared", "--yes")...)
	s.refused("is no class of Satchel's", importArgs("idle", "--yes", "--class", oldClass)...)
	s.refused("1 TiB asked", importArgs("idle", "--yes", "--size", "1Ti")...)
	s.refused("reaches volume", importArgs("idle", "--yes", "--to", string(s.Nodes[1].Name))...)

	_, err := (&importing.Planner{API: s.As(t, s.Token(t, clustertest.ControllerAccount, nil)), Namespace: s.Name}).Import(t.Context(), []string{"idle"})
	require.ErrorContains(t, err, "you may not")

	enforce := func(level string) {
		s.Kubectl(t, "label", "namespace", s.Name, "--overwrite", "pod-security.kubernetes.io/enforce="+level).Wait(t)
	}
	enforce("restricted")
	s.refused("runs as root", importArgs("idle", "--yes")...)
	enforce("baseline") // for all the imports that follow

	template := s.diaryTemplate("bare", clustertest.Claim{Object: idle})
	s.Add(t, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, Name: "bare"}, Spec: template.Spec})
	s.refused("it has no controller", importArgs("idle", "--yes")...)
	records, err := importing.Records(t.Context(), s.API, s.Name)
	require.NoError(t, err)
	assert.Empty(t, records)
}

func twoImportsShareTheWork(s importFixture) {
	s.addOldSet("twice", 1, oldClaimSpec(), "data")
	for _, undo := range []bool{false, true} {
		var running sync.WaitGroup
		for _, plans := range [][]importing.Plan{s.plan("data-twice-0", undo), s.plan("data-twice-0", undo)} {
			running.Go(func() {
				ctx, stop := context.WithTimeout(s.t.Context(), clustertest.Patience)
				defer stop()
				_, err := importing.Run(ctx, s.API, plans, display{})
				assert.NoError(s.t, err)
			})
		}
		if running.Wait(); !undo {
			s.requireImported("data-twice-0")
		}
	}
	s.requireUndone("data-twice-0")
}

// addLongestImport returns a claim that takes every step: a StatefulSet would make it again, and a manifest has it too.
func (s importFixture) addLongestImport(name string) (claim string) {
	claim = "data-" + name + "-0"
	s.addOldSet(name, 1, oldClaimSpec(), "data")
	object := s.claim(s.t, claim)
	patch := client.MergeFrom(object.DeepCopy())
	metav1.SetMetaDataAnnotation(&object.ObjectMeta, "meta.helm.sh/release-name", name)
	require.NoError(s.t, s.API.Patch(s.t.Context(), object, patch))
	return claim
}

// importSurvivesEveryKill lets each run make one write, and returns how many an import takes.
func importSurvivesEveryKill(s importFixture) (writes int) {
	claim := s.addLongestImport("killed")
	for s.killedAfter(1, claim, false) {
		writes++
	}
	s.requireImported(claim)
	require.Greater(s.t, writes, 20)
	return writes
}

// importIsUndoneAfter also kills the undoing after each of its writes.
func importIsUndoneAfter(s importFixture, writes int) {
	name := fmt.Sprintf("undone%d", writes)
	claim := s.addLongestImport(name)
	s.killedAfter(writes, claim, false)
	for killed := true; killed; {
		killed = s.killedAfter(1, claim, true)
	}
	s.requireUndone(claim)
	s.awaitReady(name, 1)
}

// killedAfter ends a run right after a number of writes that changed something. It reports whether the run got that far.
func (s importFixture) killedAfter(writes int, claim string, undo bool) bool {
	ctx, kill := context.WithCancel(s.t.Context())
	defer kill()
	count := func(changed bool, err error) error {
		if changed && err == nil {
			if writes--; writes == 0 {
				kill()
			}
		}
		return err
	}
	mortal := interceptor.NewClient(s.API, interceptor.Funcs{
		Create: func(ctx context.Context, c client.WithWatch, object client.Object, options ...client.CreateOption) error {
			return count(len(options) == 0, c.Create(ctx, object, options...)) // the one option is a dry run
		},
		Delete: func(ctx context.Context, c client.WithWatch, object client.Object, options ...client.DeleteOption) error {
			return count(true, c.Delete(ctx, object, options...))
		},
		Patch: func(ctx context.Context, c client.WithWatch, object client.Object, patch client.Patch, options ...client.PatchOption) error {
			before := object.GetResourceVersion()
			err := c.Patch(ctx, object, patch, options...)
			return count(object.GetResourceVersion() != before, err)
		},
		SubResourceCreate: func(ctx context.Context, c client.Client, name string, object, sub client.Object, options ...client.SubResourceCreateOption) error {
			return count(true, c.SubResource(name).Create(ctx, object, sub, options...))
		},
	})
	if err := s.runImport(ctx, mortal, claim, undo, display{}); writes > 0 {
		require.NoError(s.t, err)
	}
	return writes <= 0
}

func (s importFixture) plan(claim string, undo bool) []importing.Plan {
	plan := s.planner.Import
	if undo {
		plan = s.planner.Undo
	}
	plans, err := plan(s.t.Context(), []string{claim})
	require.NoError(s.t, err)
	return plans
}

func (s importFixture) runImport(ctx context.Context, api client.Client, claim string, undo bool, shown display) error {
	ctx, stop := context.WithTimeout(ctx, clustertest.Patience)
	defer stop()
	records, err := importing.Run(ctx, api, s.plan(claim, undo), shown)
	if err != nil && len(records) > 0 {
		err = fmt.Errorf("in phase %s: %w", records[0].Phase, err)
	}
	return err
}

type display struct{ warn func(string) }

func (display) Tell(string, string)                         {}
func (display) Copying(context.Context, []client.ObjectKey) {}

func (d display) Warn(_, warning string) {
	if d.warn != nil {
		d.warn(warning)
	}
}
