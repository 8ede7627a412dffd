// Package class turns the parameters of a StorageClass or a VolumeAttributesClass into a checked spec.
// It does no I/O.
package class

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/satchel-csi/satchel/internal/volume"
)

// sidecarPrefix marks the keys that belong to the Kubernetes sidecars.
const sidecarPrefix = "csi.storage.k8s.io/"

// Class is what a request's parameters ask for.
type Class struct {
	// Spec lacks the size, which is not a parameter.
	Spec  volume.Spec
	Claim volume.Claim
}

// Parse checks the parameters for a volume of the given format. Its error
// lists every mistake.
func Parse(parameters map[string]string, format volume.Format) (Class, error) {
	class := Class{
		Spec: volume.DefaultSpec(format),
		Claim: volume.Claim{
			Namespace: parameters[sidecarPrefix+"pvc/namespace"],
			Name:      parameters[sidecarPrefix+"pvc/name"],
		},
	}
	mistakes := apply(&class.Spec, parameters, options())
	if len(mistakes) == 0 {
		mistakes = standbyMistakes(class.Spec)
	}
	if ref := &class.Spec.AdminSecret; ref.Name != "" {
		ref.Namespace = cmp.Or(ref.Namespace, "default")
	} else if ref.Namespace != "" && !has(parameters, "adminSecretName") {
		mistakes = append(mistakes, `option "adminSecretNamespace" needs "adminSecretName"`)
	}
	if len(mistakes) > 0 {
		return Class{}, refusal(mistakes)
	}
	return class, nil
}

func refusal(mistakes []string) error {
	if len(mistakes) == 0 {
		return nil
	}
	return volume.ErrInvalid.Errorf("%s", strings.Join(mistakes, "; "))
}

// FSType returns the filesystem that a class names for the sidecars, if they have left the key in.
func FSType(parameters map[string]string) string {
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		if strings.TrimPrefix(fold(key), sidecarPrefix) == "fstype" {
			return parameters[key]
		}
	}
	return ""
}

func has(parameters map[string]string, key string) bool {
	isKey := func(given string) bool { return fold(given) == fold(key) }
	return slices.ContainsFunc(slices.Collect(maps.Keys(parameters)), isKey)
}

// apply sets the options in spec, and returns the mistakes.
func apply(spec *volume.Spec, parameters map[string]string, known []option) []string {
	var mistakes []string
	report := func(format string, args ...any) { mistakes = append(mistakes, fmt.Sprintf(format, args...)) }
	firstKey := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		name, value := fold(key), strings.TrimSpace(parameters[key])
		if strings.HasPrefix(name, sidecarPrefix) {
			continue
		}
		i := slices.IndexFunc(known, func(o option) bool { return fold(o.key) == name })
		if i < 0 {
			report("invalid option %.64q for csi.satchel.dev: did you mean %q?", key, nearest(name, known))
			continue
		}
		before := *spec
		if err := known[i].set(spec, value); err != nil {
			report("invalid value %.64q for option %q: %v", value, known[i].key, err)
		} else if first, repeated := firstKey[name]; !repeated {
			firstKey[name] = key
		} else if *spec != before {
			report("option %q is given twice with different values, as %.64q and %.64q", known[i].key, first, key)
		}
	}
	return mistakes
}

func fold(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

func nearest(name string, known []option) string {
	name = name[:min(len(name), 64)]
	return slices.MinFunc(known, func(a, b option) int {
		return levenshtein.ComputeDistance(name, fold(a.key)) - levenshtein.ComputeDistance(name, fold(b.key))
	}).key
}
