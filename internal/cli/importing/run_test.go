package importing

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/satchel-csi/satchel/internal/copyreport"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework/fakeapi"
)

type noDisplay struct{}

func (noDisplay) Tell(string, string)                         {}
func (noDisplay) Warn(string, string)                         {}
func (noDisplay) Copying(context.Context, []client.ObjectKey) {}

// A claim that had left Measuring would be reported as held, and could no longer change its class or node.
func TestNoClaimLeavesMeasuringIfAnotherDoesNotFit(t *testing.T) {
	for _, order := range [][]string{{"fits", "full"}, {"full", "fits"}} {
		t.Run(order[0]+" first", func(t *testing.T) {
			var plans []Plan
			var objects []client.Object
			for _, name := range order {
				claim, old := pair(name, "old-"+name)
				r := at(Measuring).Record
				r.ID, r.Claim = name, remembered(claim)
				report := copyreport.Report{Phase: copyreport.Done}
				if name == "full" {
					report.Bytes.Total = int64(2 * volume.GiB)
				}
				plans, objects = append(plans, Plan{Record: r}), append(objects, claim, old, ended(r.measuringPod(), 0, report))
			}
			api := fakeapi.New(t, objects...)

			_, err := Run(t.Context(), api, plans, noDisplay{})
			require.ErrorContains(t, err, "claim full holds 2 GiB")
			stored, err := Records(t.Context(), api, "shop")
			require.NoError(t, err)
			require.Len(t, stored, 2)
			for _, r := range stored {
				assert.Equal(t, Measuring, r.Phase, r.Claim.Name)
			}
		})
	}
}
