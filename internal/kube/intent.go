package kube

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/volume"
)

// Intent is what its operators mean to do with a node.
type Intent string

// The intents.
const (
	// InService is a node that accepts pods.
	InService Intent = "in service"
	// Draining is a node that is cordoned or tainted for removal. By itself, that moves nothing.
	Draining Intent = "draining"
	// Staying is a node that keeps its volumes through a drain.
	Staying Intent = "staying"
	// Evacuating is a node whose volumes leave now.
	Evacuating Intent = "evacuating"
)

// Leaving reports whether volumes may be moved off the node.
func (i Intent) Leaving() bool { return i == Draining || i == Evacuating }

// IntentOf reads a node's intent.
func IntentOf(node *corev1.Node) Intent {
	switch choice := NodeSetting(node, v1alpha1.DrainKey); {
	case choice == v1alpha1.DrainStay:
		return Staying
	case choice == v1alpha1.DrainEvacuate:
		return Evacuating
	case Cordoned(node):
		return Draining
	}
	return InService
}

// Cordoned reports whether a node is marked unschedulable, or tainted by an autoscaler that is removing it.
func Cordoned(node *corev1.Node) bool {
	removalTaints := []string{"ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption"}
	return node.Spec.Unschedulable || slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return slices.Contains(removalTaints, taint.Key)
	})
}

// Vacating reports whether a node is cordoned or being evacuated, so that volumes should keep off it.
func Vacating(node *corev1.Node) bool { return Cordoned(node) || IntentOf(node).Leaving() }

// DrainExpected reports whether a node shows a sign that it will soon be drained or rebooted. Cluster Autoscaler,
// Cluster API and kured mark such nodes with a PreferNoSchedule taint. A taint that the pod tolerates is no sign.
func DrainExpected(node *corev1.Node, tolerations []corev1.Toleration) bool {
	_, discouraged := schedulinghelpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, tolerations,
		func(taint *corev1.Taint) bool { return taint.Effect == corev1.TaintEffectPreferNoSchedule }, true)
	return discouraged || IntentOf(node) != InService || node.DeletionTimestamp != nil
}

// NodeSetting reads a label or, failing that, an annotation: tools offer one or the other.
func NodeSetting(node *corev1.Node, key string) string {
	return strings.ToLower(strings.TrimSpace(cmp.Or(node.Labels[key], node.Annotations[key])))
}

// OnDrainOf returns the choice with which a claim's annotation overrides its class, or "" if it makes no valid one.
func OnDrainOf(claim *corev1.PersistentVolumeClaim) volume.OnDrain {
	choice := volume.OnDrain(strings.ToLower(strings.TrimSpace(claim.Annotations[v1alpha1.OnDrainKey])))
	if choice == volume.Stay || choice == volume.Move {
		return choice
	}
	return ""
}
