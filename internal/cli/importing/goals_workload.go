package importing

import (
	"reflect"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/kube/workload"
)

func (o observed) held() *step {
	for _, wanted := range o.hold() {
		exists := func(found client.Object) bool {
			return found.GetName() == wanted.GetName() && reflect.TypeOf(found) == reflect.TypeOf(wanted)
		}
		if !slices.ContainsFunc(o.holds, exists) {
			return &step{verb: create, object: wanted}
		}
	}
	if !o.inForce {
		return waitFor("the API server to keep new pods off the claim")
	}
	return nil
}

func (o observed) released() *step {
	if len(o.holds) > 0 {
		return removal("the hold", o.holds[0])
	}
	if o.claim != nil && o.claim.Annotations[v1alpha1.ImportKey] == o.ID {
		unmarked := o.claim.DeepCopy()
		delete(unmarked.Annotations, v1alpha1.ImportKey)
		// Whoever creates an object owns all its fields, and a server-side apply that changed a label would conflict.
		if len(o.Claim.ManagedFields) > 0 {
			unmarked.ManagedFields = o.Claim.ManagedFields
		}
		return change(o.claim, unmarked)
	}
	return nil
}

// stopped evicts pods that have ended too, since Kubernetes deletes no claim that one of them names.
func (o observed) stopped() *step {
	if len(o.users) == 0 {
		return nil
	}
	if noted := o.withOwnersOf(o.users); len(noted.Owners) > len(o.Owners) {
		return o.save(noted)
	}
	// A pod that came while the hold was missing may have written under the copy, which must be checked again.
	if next := o.noCopier(); next != nil {
		return next
	}
	for _, pod := range live(o.users) {
		if why := whyNotEvict(&pod); why != "" {
			return waitFor("pod %s to go: %s", pod.Name, why)
		}
	}
	for _, pod := range o.users {
		if pod.DeletionTimestamp == nil {
			return (&step{verb: evict, object: &pod}).telling("Evicting pod %s", pod.Name)
		}
	}
	return waitFor("pod %s to stop", o.users[0].Name)
}

// whyNotEvict returns "" for a pod that would come back unharmed.
func whyNotEvict(pod *corev1.Pod) string {
	switch owner := metav1.GetControllerOf(pod); {
	case owner == nil:
		return "it has no controller that would make it again, so delete it yourself, and make it again afterwards"
	case owner.Kind == "Job":
		return "its Job would count an eviction as a failure, so let it finish, or delete it"
	}
	return ""
}

// ownersUnmarked removes the annotation with which started wakes an owner.
func (o observed) ownersUnmarked() *step {
	for _, owner := range o.owners {
		if _, woken := owner.GetAnnotations()[v1alpha1.WakeKey]; woken {
			changed := owner.DeepCopy()
			unstructured.RemoveNestedField(changed.Object, "metadata", "annotations", v1alpha1.WakeKey)
			return &step{verb: unwake, was: owner, object: changed}
		}
	}
	return nil
}

// started waits for the pods. Their owners have been refused for as long as
// the copy took, and would put the next try off by up to a quarter of an hour.
func (o observed) started() *step {
	pods, expected := live(o.users), o.unseenOwners
	var next *step
	for _, owner := range o.owners {
		if scaledAway(owner, o.Claim.Name) {
			continue
		}
		expected = true
		if next == nil && !ownsAny(owner, pods) {
			changed := owner.DeepCopy()
			_ = unstructured.SetNestedField(changed.Object, o.now.UTC().Format(time.RFC3339),
				"metadata", "annotations", v1alpha1.WakeKey) // annotations are always a map
			next = waitFor("%s %s to make its pod again", owner.GetKind(), owner.GetName())
			next.verb, next.was, next.object = wake, owner, changed
		}
	}
	switch {
	case next != nil:
		return next
	case expected && len(pods) == 0:
		return waitFor("the claim's pods to be made again")
	}
	for _, pod := range pods {
		if o.WasReady && !workload.Ready(&pod) {
			return waitFor("pod %s to be ready", pod.Name)
		}
	}
	return nil
}

// scaledAway reports whether an owner no longer wants a pod for a claim.
func scaledAway(owner *unstructured.Unstructured, claim string) bool {
	var set appsv1.StatefulSet
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(owner.Object, &set)
	if err == nil && set.Kind == "StatefulSet" {
		if ordinal, made := ordinalOf(&set, claim); made {
			return !slices.Contains(ordinalsOf(&set), ordinal)
		}
	}
	replicas, has, _ := unstructured.NestedInt64(owner.Object, "spec", "replicas")
	return has && replicas == 0
}

func ownsAny(owner client.Object, pods []corev1.Pod) bool {
	return slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return metav1.IsControlledBy(&pod, owner) })
}
