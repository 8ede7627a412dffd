package move

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/kube"
	"github.com/satchel-csi/satchel/test/framework/fakeapi"
)

func TestAStaleCacheEndsNoMove(t *testing.T) {
	for name, cached := range map[string]func(*v1alpha1.Volume) []client.Object{
		"the volume is missing": func(*v1alpha1.Volume) []client.Object { return nil },
		"it is not lost yet": func(v *v1alpha1.Volume) []client.Object {
			return []client.Object{v, fakeapi.PersistentVolume(v), fakeapi.Claim(v)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			behind := f.controller()
			behind.API = fakeapi.WithStaleCache(t, behind.API, cached(f.data.DeepCopy())...)
			f.loseVolume()
			f.start(v1alpha1.MoveSpec{Reason: v1alpha1.MoveRecreate})

			result, err := behind.Reconcile(t.Context(), kube.Requests(f.move.Name)[0])
			require.NoError(t, err)
			assert.Positive(t, result.RequeueAfter)
			require.Len(t, fakeapi.Moves(t, f.api), 1)
			require.False(t, f.status().Phase.Ended())
			f.run()
			assert.Equal(t, v1alpha1.MoveSucceeded, f.status().Phase)
		})
	}
}
