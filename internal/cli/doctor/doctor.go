// Package doctor finds what is wrong with an installation, and what to do about
// it. Gather reads the cluster, and Diagnose is a pure function of what it read.
package doctor

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/satchel-csi/satchel/api/v1alpha1"
	"github.com/satchel-csi/satchel/internal/cli/pending"
)

// Verdict is how a check came out.
type Verdict string

// The verdicts.
const (
	OK Verdict = "ok"
	// Warning is something that costs speed or space, or will become a failure.
	Warning Verdict = "warning"
	// Failure is something that keeps volumes from being made, used, moved or backed up.
	Failure Verdict = "failure"
	// Unchecked is a check that could not be made, or not everywhere. Often another finding has the cause.
	Unchecked Verdict = "unchecked"
)

// Finding is one outcome. A check that finds nothing wrong has one, which says what it saw.
type Finding struct {
	Check   string  `json:"check"`
	Verdict Verdict `json:"verdict"`
	Message string  `json:"message"`
	Remedy  string  `json:"remedy,omitempty"`
	// Subjects are all the claims, snapshots or nodes that share the fault, where Message has room for only the first few.
	Subjects []string `json:"subjects,omitempty"`
}

// exam is one check while it runs. The check reads the State, and reports with note and pass.
type exam struct {
	*State

	// program is how the operator calls Satchel.
	program string
	found   []Finding
}

func (e *exam) note(verdict Verdict, remedy, format string, args ...any) {
	e.found = append(e.found, Finding{Verdict: verdict, Message: fmt.Sprintf(format, args...), Remedy: remedy})
}

// noteAll is note for a fault that several subjects share. The message names them by way of some.
func (e *exam) noteAll(subjects []string, verdict Verdict, remedy, format string, args ...any) {
	e.note(verdict, remedy, format, args...)
	if len(subjects) > maxNamed {
		e.found[len(e.found)-1].Subjects = subjects
	}
}

// pass adds a finding that is OK, unless the check already has a finding. So a check can end with it unconditionally.
func (e *exam) pass(format string, args ...any) {
	if len(e.found) == 0 {
		e.note(OK, "", format, args...)
	}
}

// run quotes one of Satchel's commands.
func (e *exam) run(format string, args ...any) string {
	return "`" + e.program + " " + fmt.Sprintf(format, args...) + "`"
}

// logs quotes the command that shows a component's log.
func (e *exam) logs(component string) string {
	return fmt.Sprintf("`kubectl -n %s logs -l %s=%s -c satchel --prefix`", e.Namespace, v1alpha1.ComponentKey, component)
}

type check struct {
	name    string
	examine func(*exam)
}

// Diagnose runs every check, causes before their effects.
func Diagnose(state *State, program string) []Finding {
	checks := []check{{"Installation", installation}}
	if state.Namespace != "" {
		ofDriver := []check{
			{"Nodes", nodes}, {"Pods", pods}, {"Controller", controller}, {"Authority", authority}, {"Webhook", webhook},
		}
		ofStorage := []check{
			{"Guards", guards},
			{"Change tracking", changeTracking},
			{"Reflinks", reflinks},
			{"Pools", pools},
			{"Imports", imports},
			{"Claims", claims},
			{"Growth", growth},
			{"Attributes", attributes},
			{"Snapshots", snapshots},
			{"Volumes", volumes},
			{"I/O limits", ioLimits},
			{"Standbys", standbysOfVolumes},
			{"Drain settings", drainSettings},
			{"Moves", moves},
			{"Orphans", orphans},
			{"Backup targets", backupTargets},
			{"Backups", backups},
			{"Schedules", schedules},
		}
		checks = slices.Concat(checks, ofDriver, nodeChecks(), ofStorage)
	}
	return perform(checks, state, program)
}

// OfClaim returns what Diagnose would say of one claim's own requests: for a volume, a size, attributes and what a
// drain does. It is empty if they have all been met. A claim that waits for a harmless reason has an OK finding.
func OfClaim(facts *pending.Facts, claim *corev1.PersistentVolumeClaim, program string) []Finding {
	one := []corev1.PersistentVolumeClaim{*claim}
	return perform([]check{
		{"Claims", func(e *exam) { e.noteUnbound(one) }},
		{"Growth", func(e *exam) { e.noteStuckGrowth(one) }},
		{"Attributes", func(e *exam) { e.noteUnmodified(one) }},
		{"Drain settings", func(e *exam) { e.noteMistypedOnDrain(one) }},
	}, &State{Facts: *facts}, program)
}

func perform(checks []check, state *State, program string) (findings []Finding) {
	for _, c := range checks {
		e := &exam{State: state, program: program}
		c.examine(e)
		for _, finding := range e.found {
			finding.Check = c.name
			findings = append(findings, finding)
		}
	}
	return findings
}
