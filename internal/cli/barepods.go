package cli

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/kube"
	"github.com/satchel-csi/satchel/internal/kube/workload"
	"github.com/satchel-csi/satchel/internal/volume"
)

// isBare reports whether a pod is on a node, and has no controller that would create it again after an eviction.
func isBare(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil && metav1.GetControllerOf(pod) == nil
}

// warnOfBarePod asks no question, so that scripts keep working.
func (s *session) warnOfBarePod(pod *corev1.Pod) {
	fmt.Fprintf(s.err, "%s pod %s/%s has no controller. It will be evicted, and nothing will start it again.\n",
		s.err.paint(caution, "Warning:"), pod.Namespace, pod.Name)
}

// podsEvictedBy returns the pods that a manual move of a volume would evict. It serves only a warning,
// so it skips what the operator may not read. Unlike workload.Reader.GroupOf, it needs no cache of the whole cluster.
func (s *session) podsEvictedBy(ctx context.Context, move *v1alpha1.Move, resource kube.Image) (evicted []*corev1.Pod) {
	ids := map[client.ObjectKey]volume.ID{}
	idOf := func(claim client.ObjectKey) volume.ID {
		if _, known := ids[claim]; !known {
			pv, _ := workload.Reader{Reader: s}.VolumeOfClaim(ctx, claim)
			ids[claim], _ = workload.Handle(pv)
		}
		return ids[claim]
	}
	from, to := resource.ImageSpec(), move.Spec
	sameNode := to.Node == from.Node || (to.Node == "" && to.Pool != "")
	alreadyThere := sameNode && (to.Pool == "" || to.Pool == from.Pool)
	// A snapshot, or a retained volume, still names a claim that does not use it.
	if alreadyThere || from.Claim == nil || idOf(client.ObjectKey(*from.Claim)) != volume.ID(resource.GetName()) {
		return nil
	}
	var pods corev1.PodList
	if s.List(ctx, &pods, client.InNamespace(from.Claim.Namespace)) != nil {
		return nil
	}
	for queue := []client.ObjectKey{client.ObjectKey(*from.Claim)}; len(queue) > 0; queue = queue[1:] {
		for i := range pods.Items {
			pod := &pods.Items[i]
			claims := workload.Claims(pod)
			if workload.Ended(pod) || !slices.Contains(claims, queue[0]) || slices.Contains(evicted, pod) {
				continue
			}
			evicted = append(evicted, pod)
			// A pod's other Satchel volumes leave the node with it, and so do the pods that share those.
			if !sameNode {
				queue = append(queue, slices.DeleteFunc(claims, func(claim client.ObjectKey) bool { return idOf(claim) == "" })...)
			}
		}
	}
	return evicted
}
