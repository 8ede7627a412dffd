//go:build e2e

package volumes_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/satchel-csi/satchel/test/framework/guests"
)

func attributesClass(s *guests.Scenario, parameters guests.Parameters) *string {
	s.T.Helper()
	class := &storagev1.VolumeAttributesClass{
		ObjectMeta: metav1.ObjectMeta{GenerateName: s.Namespace + "-"}, DriverName: guests.Driver, Parameters: parameters,
	}
	s.Create(class)
	return &class.Name
}

func TestBoundClaimGainsAndLosesAStandby(t *testing.T) {
	s := guests.Parallel(t)
	staying := attributesClass(s, guests.Parameters{"onDrain": "stay"})
	// The resizer comes back only after minutes to a claim whose class it has not seen yet, so all are made first.
	otherPool := attributesClass(s, guests.Parameters{"pool": "ext4"})
	with, without := attributesClass(s, guests.Parameters{"standby": "true"}), attributesClass(s, guests.Parameters{"standby": "false"})
	claim := s.Claim("data", guests.DefaultClass, "64Mi", func(claim *corev1.PersistentVolumeClaim) {
		claim.Spec.VolumeAttributesClassName = staying
	})
	pod := s.Pod("user", guests.Using(claim))
	written := s.Fill(pod)
	volume := s.VolumeOf(claim)
	id := volume.Spec.CSI.VolumeHandle
	ask := func(class *string) {
		s.Patch(claim, func() { claim.Spec.VolumeAttributesClassName = class })
	}
	change := func(class *string) {
		ask(class)
		s.AwaitState(claim, "changed", func() bool {
			return ptr.Equal(claim.Status.CurrentVolumeAttributesClassName, claim.Spec.VolumeAttributesClassName)
		})
	}

	ask(otherPool)
	s.AwaitEvent(claim, "pod user has no controller") // a refused change must not hold up the next

	change(with)
	keeper := s.AwaitStandby(id)
	assert.NotEqual(t, guests.NodeOf(volume), keeper)
	assert.Contains(t, s.On(guests.NodeOf(volume), "cat $(find /mnt -name "+id+".json)"), `"onDrain":"stay"`)
	// A figure for the lag can only have come from a node, through the API server's proxy.
	assert.Regexp(t, `Ready +`+string(keeper)+` +[\d.]+m?s$`, s.Satchel("volumes", "-n", s.Namespace))

	change(without)
	s.Await("the standby to go", func() error {
		if left := s.On(keeper, "find /mnt -name '"+id+"*'"); left != "" {
			return fmt.Errorf("%s has %s", keeper, left)
		}
		return nil
	})
	assert.Equal(t, written, s.Checksum(pod))
}
