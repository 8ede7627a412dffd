package cli

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/kube"
	"github.com/satchel-csi/satchel/test/framework/fakeapi"
)

func sessionOn(t *testing.T, output *strings.Builder, objects ...client.Object) *session {
	t.Helper()
	return &session{API: fakeapi.New(t, objects...), program: "satchel", flags: &pflag.FlagSet{}, out: screenOf(output)}
}

func TestLoseWaitsAMomentForTheMarks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var output strings.Builder
		data := fakeapi.Volume("data", "a")
		s, declared := sessionOn(t, &output, data, fakeapi.Volume("other", "b")), data.DeepCopy()
		s.awaitLossMarks(t.Context(), []kube.Image{declared})
		assert.Contains(t, output.String(), "not marked as lost yet")

		output.Reset()
		time.AfterFunc(time.Second, func() {
			lost := metav1.Condition{Type: v1alpha1.ImageAvailable, Status: metav1.ConditionFalse, Reason: string(v1alpha1.ImageLost)}
			_, err := s.UpdateCondition(t.Context(), data, lost)
			assert.NoError(t, err)
		})
		s.awaitLossMarks(t.Context(), []kube.Image{declared})
		assert.Empty(t, output.String())
		assert.True(t, isLost(fakeapi.Reload(t, s.API, declared)))
	})
}

func TestGiveUpTakesOverNoMoveThatIsBeingDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wanted := &v1alpha1.Move{ObjectMeta: metav1.ObjectMeta{Name: "recreate"}}
		going := wanted.DeepCopy()
		going.Finalizers, going.DeletionTimestamp = []string{v1alpha1.MoveFinalizer}, new(metav1.Now())
		var output strings.Builder
		s := sessionOn(t, &output, going)
		time.AfterFunc(time.Second+followEvery/2, func() {
			gone := fakeapi.Reload(t, s.API, going)
			gone.Finalizers = nil
			assert.NoError(t, s.Update(t.Context(), gone))
		})
		require.NoError(t, s.createOrTakeOver(t.Context(), wanted))
		assert.Nil(t, fakeapi.Reload(t, s.API, wanted).DeletionTimestamp)
		assert.Equal(t, "Waiting until the earlier move recreate has been deleted\n", output.String())
	})
}
