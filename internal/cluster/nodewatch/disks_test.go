//go:build apiserver

package nodewatch_test

import (
	"os"
	"path/filepath"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
)

func diskReturnsUnderANewName(s fixture) {
	t, a, b := s.t, s.Nodes[0], s.Nodes[1]
	data := s.addFilled(a, "data")
	a.Vanish(t)
	s.awaitAvailability(data.ID, v1alpha1.ImageLost)
	s.AddStatefulSet(t, s.Template("db", data))

	b.SetPool(a.Pool)
	b.Restart(t)
	data.AwaitWriting(t, b)
	s.awaitAvailability(data.ID, v1alpha1.ImageOnline)
	require.FileExists(t, filepath.Join(b.Dir, "mounts", string(data.ID), "staging", "data"))
}

func diskUnderANewNameCallsOffTheGivingUp(s fixture) {
	t, a, b := s.t, s.Nodes[0], s.Nodes[1]
	data := s.addFilled(a, "data")
	b.Cordon(t, true)
	s.lose(a)
	s.awaitAvailability(data.ID, v1alpha1.ImageLost)
	move := &v1alpha1.Move{Spec: v1alpha1.MoveSpec{Image: string(data.ID), Reason: v1alpha1.MoveRecreate}}
	move.Name = s.Name
	s.Add(t, move)
	s.awaitPhase(move, v1alpha1.MoveChoosing)

	b.SetPool(a.Pool)
	b.Restart(t)
	s.awaitOwner(data.ID, b)
	require.Equal(t, "data", s.read(b, s.awaitVolume("data", "")))
}

func newMachineIsNotTakenForTheOld(s fixture) {
	t, a := s.t, s.Nodes[0]
	data := s.addFilled(a, "data")
	a.SetPool(framework.Disk(t, a.Dir, "new", sandbox.XFSDisk, 4*volume.GiB))
	a.Restart(t)
	s.awaitEvent(data, corev1.EventTypeWarning, "VolumeUnavailable", "satchel lose pool "+string(a.Name)+" default")
	require.Error(t, a.Stage(t.Context(), data.Volume))
	require.NoFileExists(t, a.ImagePath(data.ID))

	// It is the old disk that is lost, so the new one takes the empty volume.
	s.must("", "lose", "pool", string(a.Name), "default", "--yes")
	s.must("", "give-up", "data", "--yes")
	require.Empty(t, s.read(a, s.awaitVolume("data", data.ID)))
	s.refused("declared lost already", "", "lose", "pool", string(a.Name), "default", "--yes")
	s.refused(`not "0"`, "", "lose", "pool", string(a.Name), "default", "--yes", "--id", "0")
}

func nothingIsWrittenBelowAnUnmountedDisk(s fixture) {
	t, a := s.t, s.Nodes[0]
	data := s.addFilled(a, "data")
	a.Kill()
	shelf := filepath.Join(a.Dir, "shelf")
	require.NoError(t, os.Mkdir(shelf, 0o750))
	require.NoError(t, unix.Mount(a.Pool, shelf, "", unix.MS_BIND, ""))
	// A process that another test is starting can hold the mount for a moment.
	require.NoError(t, unix.Unmount(a.Pool, unix.MNT_DETACH))

	a.Restart(t)
	s.awaitEvent(data, corev1.EventTypeWarning, "VolumeUnavailable", "is not mounted")
	s.awaitRoom(a, false)
	require.Error(t, a.Stage(t.Context(), data.Volume))
	below, err := os.ReadDir(a.Pool)
	require.NoError(t, err)
	require.Empty(t, below)

	require.NoError(t, unix.Mount(shelf, a.Pool, "", unix.MS_BIND, ""))
	require.NoError(t, unix.Unmount(shelf, unix.MNT_DETACH))
	s.eventually(func(c *assert.CollectT) {
		assert.Contains(c, a.Log(), "exiting, to be started again")
		assert.ErrorIs(c, unix.Kill(a.Pid(), 0), unix.ESRCH)
	})
	a.Restart(t)
	s.awaitAvailability(data.ID, v1alpha1.ImageOnline)
	require.Equal(t, "data", s.read(a, data.Volume))
}

func poolIsClosedLostAndOpened(s fixture) {
	a := s.Nodes[0]
	name, data := string(a.Name), s.addFilled(a, "data")
	s.refused(`has no pool "fast"`, "", "pool", "close", name, "fast")
	s.must("", "pool", "close", name, "default")
	s.awaitRoom(a, false)
	require.Equal(s.t, "data", s.read(a, data.Volume))

	s.refused("nothing was changed", "", "lose", "pool", name, "default")
	s.must("y\n", "lose", "pool", name, "default")
	s.awaitEvent(data, corev1.EventTypeWarning, "VolumeLost", "declared lost")

	s.must("", "pool", "open", name, "default")
	s.awaitRoom(a, true)
	s.awaitAvailability(data.ID, v1alpha1.ImageOnline)
	require.Equal(s.t, "data", s.read(a, data.Volume))
}
