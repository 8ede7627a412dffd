package faults

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const loopPrefix = "/dev/loop"

// fault is what befalls one step.
type fault string

const (
	kill fault = "SIGKILL"
	// ioError may meet any step, and noSpace those on a pool.
	ioError fault = "EIO"
	noSpace fault = "ENOSPC"
	// pretend reports success, and does nothing. It shows that the checks can fail.
	pretend fault = "pretence"
)

func (f fault) errno() unix.Errno {
	if f == noSpace {
		return unix.ENOSPC
	}
	return unix.EIO
}

// plan is a fault at the nth of the steps that it applies to, counted from 1.
type plan struct {
	fault   fault
	nth     int
	applies func(step) bool
}

func (f fault) at(nth int) plan {
	return plan{f, nth, func(s step) bool { return f != noSpace || (s.inPool() && s.action != reads) }}
}

// injector sees the steps of both nodes, in one order.
type injector struct {
	mu   sync.Mutex
	plan plan
	hit  *step
	// unsynced are the pools' files whose contents a power cut could take back, and unlisted those whose names.
	unsynced, unlisted map[string]bool
	// exposed are the files that were renamed while they were unsynced.
	exposed []string
	// added are the loop devices that a node has added and not removed.
	added map[string]bool
}

func newInjector() *injector {
	return &injector{unsynced: map[string]bool{}, unlisted: map[string]bool{}, added: map[string]bool{}}
}

func (in *injector) arm(p plan) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.plan, in.hit = p, nil
}

// disarm returns the step that met the fault, or nil if there were too few.
func (in *injector) disarm() *step {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.plan = plan{}
	return in.hit
}

// struck reports whether the step that has met the last fault is of a kind.
func (in *injector) struck(kind action) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.hit != nil && in.hit.action == kind
}

// judge returns the fault that a step meets, if any. It kills by itself, so that no kill comes after disarm.
func (in *injector) judge(s step, killNode func()) fault {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.plan.nth > 0 && s.counts() && in.plan.applies(s) {
		if in.plan.nth--; in.plan.nth == 0 {
			in.hit = &s
			switch in.plan.fault {
			case pretend:
				in.plan.nth = 1 // a second call of the same kind must not make up for it
			case kill:
				killNode()
			case ioError, noSpace:
			}
			return in.plan.fault
		}
	}
	in.note(s)
	return ""
}

func (in *injector) note(s step) {
	switch {
	case s.action == opens && s.program == "" && strings.HasPrefix(s.path, loopPrefix):
		in.added[s.path] = true // only a new device is opened for writing
	case s.action == dropsLoop:
		delete(in.added, s.path)
	case !s.inPool() || strings.HasSuffix(s.path, "(deleted)") || s.onMarks():
	case s.action == writes:
		in.unsynced[s.path] = true
	case s.action == syncs:
		delete(in.unsynced, s.path)
		maps.DeleteFunc(in.unlisted, func(path string, _ bool) bool { return imagesBeside(path) == s.path })
	case s.action == renames:
		if in.unsynced[s.path] {
			in.exposed = append(in.exposed, s.path)
		}
		in.unlisted[s.path] = true
	case s.action == creates, s.action == unlinks:
		if s.action == unlinks {
			delete(in.unsynced, s.path)
		}
		if ext := filepath.Ext(s.path); ext == ".img" || ext == ".json" {
			in.unlisted[s.path] = true
		}
	}
}

func imagesBeside(path string) string {
	node, _, _ := strings.Cut(path, "/pool/")
	return node + "/pool/images"
}

// checkSynced fails if a power cut could now undo a step, on a file that is not still being worked on.
func (in *injector) checkSynced(inUse func(path string) bool) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.exposed) > 0 {
		return fmt.Errorf("%s got its name before it was synced", in.exposed[0])
	}
	if files := slices.DeleteFunc(slices.Sorted(maps.Keys(in.unsynced)), inUse); len(files) > 0 {
		return fmt.Errorf("the answer came before a sync of %s", files)
	}
	if files := slices.DeleteFunc(slices.Sorted(maps.Keys(in.unlisted)), inUse); len(files) > 0 {
		return fmt.Errorf("the answer came before a sync of the folder of %s", files)
	}
	return nil
}

func (in *injector) forgetUnsynced() {
	in.mu.Lock()
	defer in.mu.Unlock()
	clear(in.unsynced)
	clear(in.unlisted)
}

// removeIdleLoops removes the devices with no file that a fault kept a node
// from removing. The kernel refuses to remove one that is attached or open.
func (in *injector) removeIdleLoops() {
	in.mu.Lock()
	defer in.mu.Unlock()
	control, err := os.OpenFile(loopPrefix+"-control", os.O_RDWR, 0)
	if err != nil {
		return
	}
	defer control.Close()
	for path := range in.added {
		number, err := strconv.Atoi(strings.TrimPrefix(path, loopPrefix))
		if err == nil {
			err = unix.IoctlSetInt(int(control.Fd()), unix.LOOP_CTL_REMOVE, number)
		}
		if !errors.Is(err, unix.EBUSY) {
			delete(in.added, path)
		}
	}
}
