package doctor

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/class"
	"github.com/satchel-csi/satchel/internal/kube"
)

// drainSettings finds the labels and annotations that a drain would ignore. The API server accepts any text in them.
func drainSettings(e *exam) {
	for _, h := range e.Hosts {
		e.noteMistypedOnNode(h.Node)
	}
	e.noteMistypedOnDrain(e.Claims)
	e.pass("No label or annotation is mistyped")
}

func (e *exam) noteMistypedOnNode(node *corev1.Node) {
	switch choice := kube.NodeSetting(node, v1alpha1.DrainKey); choice {
	case "", "move", v1alpha1.DrainStay, v1alpha1.DrainEvacuate:
	default:
		e.note(Warning, "Set it to `stay` or `evacuate`, or remove it.",
			"%s has %s=%q, which is ignored: a drain moves its volumes", node.Name, v1alpha1.DrainKey, choice)
	}
	deadline := kube.NodeSetting(node, v1alpha1.DeadlineKey)
	if _, err := class.ParseDuration(deadline); deadline != "" && err != nil {
		e.note(Warning, "Set it to a time with a unit, such as `4m`, or remove it.",
			"%s has %s=%q, which is ignored: the usual deadline applies", node.Name, v1alpha1.DeadlineKey, deadline)
	}
}

func (e *exam) noteMistypedOnDrain(claims []corev1.PersistentVolumeClaim) {
	var mistyped groups[string]
	for i := range claims {
		claim := &claims[i]
		if text := claim.Annotations[v1alpha1.OnDrainKey]; strings.TrimSpace(text) != "" && kube.OnDrainOf(claim) == "" {
			mistyped.add(text, keyOf(claim))
		}
	}
	for text, names := range mistyped.all {
		e.noteAll(names, Warning, "Set the annotation to `stay` or `move`, or remove it.",
			"%s %s %s=%q, which is ignored: the class decides", some(names), verb(names, "has", "have"),
			v1alpha1.OnDrainKey, text)
	}
}
