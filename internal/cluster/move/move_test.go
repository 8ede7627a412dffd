package move

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/kube"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
	"github.com/satchel-csi/satchel/test/framework/fakeapi"
)

// scenario is a way through the phases: begin sets the move up, and check looks at the result.
type scenario struct{ begin, check func(*fixture) }

func scenarios() map[string]scenario {
	return map[string]scenario{
		"commit": {
			func(f *fixture) { f.startCopyTo("b") },
			func(f *fixture) {
				f.assertHome("b", "live 2")
				assert.Equal(f.t, fakeapi.DiskOf("b"), f.spec().PoolID)
				assert.Equal(f.t, v1alpha1.MoveSucceeded, f.status().Phase)
				assert.Empty(f.t, f.status().Leftovers)
			},
		},
		"a pod mounts the copy": {
			func(f *fixture) {
				f.succeedWithPod()
				f.replacePod(corev1.PodRunning)
			},
			func(f *fixture) {
				f.assertHome("b", "live 2")
				assert.Empty(f.t, f.status().SealedSource)
			},
		},
		"no pod has mounted the copy yet": {
			func(f *fixture) { f.startWithPod(v1alpha1.MoveManual) },
			func(f *fixture) {
				assert.Equal(f.t, copies{"a": "sealed 1", "b": "live 2"}, f.nodes.Copies(f.id))
				assert.Equal(f.t, v1alpha1.SourceHeld, f.status().SealedSource)
			},
		},
		"abort after the seal": {
			func(f *fixture) {
				f.startCopyTo("b")
				f.runUntil(f.holds("a", "sealed 1"))
				f.deleteMove()
			},
			func(f *fixture) {
				f.assertHome("a", "live 2")
				assert.Empty(f.t, fakeapi.Moves(f.t, f.api))
			},
		},
		"deletion after the commit": {
			func(f *fixture) {
				f.startCopyTo("b")
				f.runUntil(f.in(v1alpha1.MoveCommitting))
				f.deleteMove()
			},
			func(f *fixture) {
				f.assertHome("b", "live 2")
				assert.Empty(f.t, fakeapi.Moves(f.t, f.api))
			},
		},
		"resource deleted during the commit": {
			func(f *fixture) {
				f.startCopyTo("b")
				f.runUntil(f.in(v1alpha1.MoveCommitting))
				require.NoError(f.t, f.api.Delete(f.t.Context(), f.data))
			},
			func(f *fixture) { f.assertHome("b", "live 2") },
		},
		"fall back": {
			func(f *fixture) {
				f.startCopyTo("b")
				f.runUntil(func() bool { return f.spec().Node == "b" })
				f.setHost("b", corev1.ConditionUnknown, v1alpha1.NodeCleaned)
			},
			func(f *fixture) {
				f.assertHome("a", "live 3")
				assert.Equal(f.t, fakeapi.DiskOf("a"), f.spec().PoolID)
				assert.Equal(f.t, v1alpha1.MoveFailed, f.status().Phase)
			},
		},
		"handover": {
			func(f *fixture) {
				f.addStandby()
				f.startCopyTo("")
			},
			func(f *fixture) { f.assertStandby("a", 2, copies{"a": "sealed 1", "c": "live 2"}) },
		},
		"handover aborted after the seal": {
			func(f *fixture) {
				f.addStandby()
				f.startCopyTo("c")
				f.runUntil(f.holds("a", "sealed 1"))
				f.deleteMove()
			},
			func(f *fixture) { f.assertStandby("c", 1, copies{"a": "live 2", "c": "standby 1"}) },
		},
		"recreate": {
			func(f *fixture) {
				f.loseVolume()
				f.start(v1alpha1.MoveSpec{Reason: v1alpha1.MoveRecreate})
			},
			func(f *fixture) {
				id, node := f.persistentVolume()
				assert.Equal(f.t, copies{node: "live 1"}, f.nodes.Copies(id))
				replacement, err := kube.GetImage(f.t.Context(), f.api, id)
				require.NoError(f.t, err)
				assert.Equal(f.t, f.data.Name, replacement.ImageSpec().Replaces)
				assert.Equal(f.t, copies{"a": "live 1"}, f.nodes.Copies(f.id), "the lost image is kept")
				assert.Equal(f.t, v1alpha1.ImageOrphaned, f.spec().State)
				assert.EqualValues(f.t, 2, f.spec().Generation)
			},
		},
		"recreate called off by the disk's return": {
			func(f *fixture) {
				f.loseVolume()
				f.start(v1alpha1.MoveSpec{Reason: v1alpha1.MoveRecreate})
				f.runUntil(func() bool { return len(volumesOf(f)) == 2 })
				f.setHost("a", corev1.ConditionTrue, v1alpha1.NodeRunning)
			},
			func(f *fixture) {
				f.assertHome("a", "live 1")
				assert.Len(f.t, volumesOf(f), 1)
			},
		},
		"return": {
			func(f *fixture) {
				host, _ := kube.GetHost(f.t.Context(), f.api, "b")
				host.Storage.Status.Pools[0].ID = fakeapi.DiskOf("a")
				require.NoError(f.t, f.api.Status().Update(f.t.Context(), host.Storage))
				f.nodes.Remove("a", f.id)
				f.nodes.Put("b", kube.PlacedOf(f.data).Image)
				f.start(v1alpha1.MoveSpec{Reason: v1alpha1.MoveReturn, Node: "b", Pool: "default"})
			},
			func(f *fixture) { f.assertHome("b", "live 2") },
		},
		"return to another disk": {
			func(f *fixture) {
				f.start(v1alpha1.MoveSpec{Reason: v1alpha1.MoveReturn, Node: "b", Pool: "default"})
				// This Move is deleted as soon as it ends, and only a Move that exists removes a deposed leader's late mark.
				f.move.Finalizers = []string{"satchel.dev/test"}
				require.NoError(f.t, f.api.Update(f.t.Context(), f.move))
			},
			func(f *fixture) { f.assertHome("a", "live 1") },
		},
	}
}

func volumesOf(f *fixture) []kube.Image {
	volumes, err := kube.ListImages(f.t.Context(), f.api, []volume.Kind{volume.KindVolume})
	require.NoError(f.t, err)
	return volumes
}

// atEveryStep runs each scenario once for each API write and each request to a node that it makes. fault gets that
// one to carry out, and reports whether the controller is still alive. The last run has no fault.
func atEveryStep(t *testing.T, fault func(f *fixture, do func() error) (alive bool, err error)) {
	t.Helper()
	all := scenarios()
	maps.Copy(all, failoverScenarios())
	maps.Copy(all, restoreScenarios())
	for name, s := range all {
		for step, reached := 1, true; reached; step++ {
			reached = false
			t.Run(fmt.Sprint(name, " ", step), func(t *testing.T) {
				f := newFixture(t)
				s.begin(f)
				count, alive := 0, true
				f.around = func(do func() error) (err error) {
					if count++; !alive {
						return errCrashed
					}
					if count != step {
						return do()
					}
					around := f.around
					f.around, reached = nil, true
					alive, err = fault(f, do)
					f.around = around
					return err
				}
				for range 3 {
					_ = f.reconcile()
				}
				f.around = nil
				f.run()
				s.check(f)
			})
		}
	}
}

func TestMoveEndsWellAfterACrashBeforeAnyStep(t *testing.T) {
	t.Parallel()
	atEveryStep(t, func(*fixture, func() error) (bool, error) { return false, errCrashed })
}

func TestMoveEndsWellIfTheAnswerToAnyStepIsLost(t *testing.T) {
	framework.Slow(t)
	t.Parallel()
	atEveryStep(t, func(_ *fixture, do func() error) (bool, error) {
		_ = do()
		return true, volume.ErrUnavailable
	})
}

func TestDeposedLeaderDoesNoHarmAtAnyStep(t *testing.T) {
	framework.Slow(t)
	t.Parallel()
	atEveryStep(t, func(f *fixture, do func() error) (bool, error) {
		f.run() // the successor finishes the move while the old leader is paused
		return true, do()
	})
}

func TestDeposedLeaderCannotCommitAMoveThatHasAborted(t *testing.T) {
	f := newFixture(t)
	f.startCopyTo("b")
	f.around = func(do func() error) error {
		if f.holds("b", "received 1")() {
			f.around = nil
			err := do()
			f.deleteMove()
			f.run()
			return err
		}
		return do()
	}
	require.NoError(t, f.reconcile())
	f.assertHome("a", "live 2")
}

func TestVolumeListsItsCopiesAsTheMoveGoesOn(t *testing.T) {
	f := newFixture(t)
	f.startCopyTo("b")
	listed := func(node string, role v1alpha1.CopyRole) []v1alpha1.Copy {
		return []v1alpha1.Copy{{Node: node, Pool: "default", Generation: 1, Role: role, Move: f.move.Name}}
	}
	f.runUntil(f.holds("b", "receiving 1"))
	assert.Equal(t, listed("b", v1alpha1.CopyIncoming), f.spec().Copies)
	f.runUntil(f.in(v1alpha1.MoveRepointing))
	assert.Equal(t, listed("a", v1alpha1.CopyPrevious), f.spec().Copies)
	f.runUntil(func() bool { return f.spec().Move == "" })
	assert.Equal(t, copies{"b": "live 2"}, f.nodes.Copies(f.id), "the old image goes before the move lets the guard go")
}

func TestFailedStepIsReturnedAndShownAsRetrying(t *testing.T) {
	f := newFixture(t)
	f.startCopyTo("b")
	f.nodes.Fail("b", "Activate", volume.ErrUnavailable)
	require.ErrorIs(t, f.reconcile(), volume.ErrUnavailable)
	assert.Equal(t, "Retrying", f.obstacle())
	assert.Equal(t, copies{"a": "sealed 1", "b": "received 1"}, f.nodes.Copies(f.id))

	f.nodes.Around = nil
	f.run()
	f.assertHome("b", "live 2")
}

func TestMoveSucceedsWhileTheSourceIsDown(t *testing.T) {
	f := newFixture(t)
	f.startCopyTo("b")
	f.runUntil(f.holds("b", "received 1"))
	f.setHost("a", corev1.ConditionUnknown, v1alpha1.NodeRunning)
	f.nodes.Fail("a", "", volume.ErrUnavailable)
	require.ErrorIs(t, f.reconcile(), volume.ErrUnavailable, "the collector cannot reach the source")
	assert.Equal(t, v1alpha1.MoveSucceeded, f.status().Phase)
	assert.Equal(t, []v1alpha1.Leftover{{ID: f.data.Name, Node: "a", Pool: "default", Generation: 1}}, f.status().Leftovers)

	f.nodes.Around = nil
	f.run()
	f.assertHome("b", "live 2")
}

func TestSilentDestinationIsGivenUpAfterThePatience(t *testing.T) {
	f := newFixture(t)
	f.startCopyTo("")
	f.nodes.Fail("b", "Receive", volume.ErrUnavailable)
	require.Error(t, f.reconcile())
	f.wait(50 * time.Second)
	require.Error(t, f.reconcile())
	assert.Equal(t, "b", f.status().To)

	f.wait(20 * time.Second)
	f.run()
	f.assertHome("c", "live 3")
}

func TestFullDestinationFailsAMoveThatNamedIt(t *testing.T) {
	f := newFixture(t)
	f.startCopyTo("b")
	f.nodes.Fail("b", "Receive", volume.ErrNoRoom)
	f.run()
	assert.Equal(t, v1alpha1.MoveFailed, f.status().Phase)
	f.assertHome("a", "live 2")
}

func TestMoveWaitsForAnotherThatHasTheVolume(t *testing.T) {
	f := newFixture(t)
	_, err := f.api.UpdateImageSpec(t.Context(), f.id, func(spec *v1alpha1.ImageSpec) error {
		spec.Move = "other"
		return nil
	})
	require.NoError(t, err)
	f.startCopyTo("b")
	f.run()
	assert.Equal(t, "Waiting", f.obstacle())
	assert.Equal(t, "other", f.spec().Move)
}

func TestVolumeThatIsNotLostIsNotRecreated(t *testing.T) {
	f := newFixture(t)
	f.start(v1alpha1.MoveSpec{Reason: v1alpha1.MoveRecreate})
	f.run()
	f.assertHome("a", "live 1")
	assert.Len(t, volumesOf(f), 1)
}

func TestPodRunsUntilTheDeadlineAndIsThenEvicted(t *testing.T) {
	f := newFixture(t)
	f.nodes.Slow, f.nodes.InUse = true, true
	pod := f.startWithPod(v1alpha1.MoveManual)
	f.run()
	assert.Equal(t, v1alpha1.MoveCopying, f.status().Phase)
	assert.NotNil(t, fakeapi.Reload(t, f.api, pod))

	f.wait(11 * time.Minute)
	f.run()
	assert.Nil(t, fakeapi.Reload(t, f.api, pod))
	f.wait(2 * time.Minute)
	f.run()
	assert.Equal(t, "StillInUse", f.obstacle())

	f.nodes.InUse = false
	f.run()
	f.replacePod(corev1.PodRunning)
	f.run()
	f.assertHome("b", "live 2")
	var scouts corev1.PodList
	require.NoError(t, f.api.List(t.Context(), &scouts, client.InNamespace("satchel")))
	assert.Empty(t, scouts.Items)
}
