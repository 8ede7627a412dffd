package volumehealth

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/kube"
	"github.com/satchel-csi/satchel/internal/volume"
)

// limitsWarning is a claim that has been told of limits that are not enforced.
type limitsWarning struct{ claim types.UID }

// limitsUntold is a volume whose condition changed before its claim was bound, as that of a new volume can.
type limitsUntold struct{ id volume.ID }

// showLimits keeps a volume's IOLimited condition. It tells the claim of each change, and reminds it of a problem.
func (c *checker) showLimits(ctx context.Context, resource kube.Image, report volume.ImageHealth) error {
	if !report.Spec.Limits.Any() {
		return c.api.RemoveCondition(ctx, resource, v1alpha1.VolumeIOLimited)
	}
	member, err := c.cache.Member(ctx, report.ID)
	if err != nil || member.Resource.GetGeneration() != resource.GetGeneration() {
		return err
	}
	condition := limitsCondition(member.Node, report)
	changed, err := c.api.UpdateCondition(ctx, member.Resource, condition)
	if err != nil {
		return err
	}
	untold := limitsUntold{member.ID}
	if member.Claim == nil {
		if changed {
			c.warned.Set(untold, condition.Reason, remindAfter)
		}
		return nil
	}
	if _, owed := c.warned.Get(untold); owed {
		c.warned.Delete(untold)
		changed = true
	}
	kind, key := corev1.EventTypeNormal, limitsWarning{member.Claim.UID}
	if condition.Status == metav1.ConditionFalse {
		_, warned := c.warned.Get(key)
		kind, changed = corev1.EventTypeWarning, changed || !warned
	}
	if changed {
		c.warned.Set(key, condition.Reason, remindAfter)
		note := kube.EventNote(condition.Message)
		c.events.Eventf(member.Claim, member.Resource, kind, "IOLimits"+condition.Reason, "Check", "%s", note)
	}
	return nil
}

func limitsCondition(node volume.NodeName, report volume.ImageHealth) metav1.Condition {
	if report.LimitsProblem == "" {
		return metav1.Condition{
			Type: v1alpha1.VolumeIOLimited, Status: metav1.ConditionTrue, Reason: string(v1alpha1.IOLimitsEnforced),
			Message: fmt.Sprintf("The volume's I/O is limited to %s", report.Spec.Limits),
		}
	}
	return metav1.Condition{
		Type: v1alpha1.VolumeIOLimited, Status: metav1.ConditionFalse, Reason: string(v1alpha1.IOLimitsNotEnforced),
		Message: fmt.Sprintf("The volume works, but without its I/O limits (%s). On %s, %s",
			report.Spec.Limits, node, report.LimitsProblem),
	}
}
