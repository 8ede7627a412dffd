package integration

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/satchel-csi/satchel/internal/demo/commitlog"
	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/test/framework"
)

// readGate holds up reads of one file, and so stops a copy at a known point.
// A loop device's own reads pass.
type readGate struct {
	events *os.File
	held   chan struct{}
}

// holdReads holds every read of path that begins while when is true.
func holdReads(t *testing.T, path string, when func() bool) readGate {
	t.Helper()
	fd, err := unix.FanotifyInit(unix.FAN_CLASS_CONTENT|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK, unix.O_RDONLY|unix.O_CLOEXEC)
	framework.Needs(t, os.NewSyscallError("fanotify_init", err))
	gate := readGate{events: os.NewFile(uintptr(fd), "fanotify"), held: make(chan struct{})}
	t.Cleanup(gate.open)
	framework.Needs(t, os.NewSyscallError("fanotify_mark", unix.FanotifyMark(fd, unix.FAN_MARK_ADD, unix.FAN_ACCESS_PERM, unix.AT_FDCWD, path)))

	go func() {
		hold := sync.OnceFunc(func() { close(gate.held) })
		var event unix.FanotifyEventMetadata
		for binary.Read(gate.events, binary.NativeEndian, &event) == nil {
			if when() {
				hold()
				// The number names the event, so it must not be used again while this one waits.
				defer unix.Close(int(event.Fd))
				continue
			}
			_ = binary.Write(gate.events, binary.NativeEndian, unix.FanotifyResponse{Fd: event.Fd, Response: unix.FAN_ALLOW})
			unix.Close(int(event.Fd))
		}
	}()
	return gate
}

func always() bool { return true }

// holdWhileFrozen stops a copy in the pass for which it has frozen v.
//
// Until then each read waits for a write, so that no pass fits between two and spares the copy its freeze. That takes
// two acknowledgements, because the first may be for a write that had ended before the pass began.
func holdWhileFrozen(t *testing.T, d framework.Standalone, v sandbox.Volume, writer *commitlog.Writer) readGate {
	t.Helper()
	return holdReads(t, d.ImagePath(v.ID), func() bool {
		_, err := os.Stat(filepath.Join(d.Pool, "images", string(v.ID)+".frozen"))
		return err == nil || writer.Await(t.Context(), 2) != nil
	})
}

// await returns once a read is held.
func (g readGate) await(t *testing.T) {
	t.Helper()
	select {
	case <-g.held:
	case <-time.After(patience):
		require.FailNow(t, "the copy never reached the gate")
	}
}

// open lets all reads go on.
func (g readGate) open() { g.events.Close() }
