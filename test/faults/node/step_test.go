package faults

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// action is what a step does, as far as the injector needs to know.
type action string

const (
	opens     action = "open"
	creates   action = "create"
	reads     action = "read"
	writes    action = "write"
	allocates action = "fallocate"
	syncs     action = "sync"
	renames   action = "rename"
	unlinks   action = "unlink"
	// probes asks a filesystem whether it has shut down, to which EIO means yes.
	probes action = "getxattr"
	// loadsBPF makes a map, a program or a link, or asks about one. None of that outlives the process.
	loadsBPF action = "bpf"
	// changesBPF pins one of those, or changes a map that may be pinned.
	changesBPF action = "change or pin by bpf"
	mountsAt   action = "mount"
	unmounts   action = "unmount"
	// usesAttribute reads or removes an extended attribute, such as the round that a copy has reached.
	usesAttribute action = "use an attribute of"
	setsAttribute action = "set an attribute of"
	// dropsLoop has the device as its path.
	dropsLoop action = "remove the device"
)

// step is a system call that is about to be made.
type step struct {
	action action
	// path is the file concerned, if it is known. For a rename, it is the old name.
	path string
	// program is empty for the node itself, or one that it runs, such as mkfs.ext4.
	program string
	// batched is set for many reads or writes in one call.
	batched bool
}

func (s step) String() string {
	return strings.TrimSpace(fmt.Sprint(s.program, " ", s.action, " ", s.path))
}

func (s step) inPool() bool {
	return strings.Contains(s.path, "/pool/") || strings.HasSuffix(s.path, "/pool")
}

// onMarks reports a step on an image's saved marks. They need no sync, since they are void after a reboot.
func (s step) onMarks() bool { return strings.HasSuffix(strings.TrimSuffix(s.path, ".tmp"), ".marks") }

func (s step) onAttribute() bool { return s.action == usesAttribute || s.action == setsAttribute }

func (s step) tracksChanges() bool { return s.onMarks() || s.usesBPF() || s.onAttribute() }

func (s step) removesPins() bool {
	return (s.action == unlinks || s.action == unmounts) && strings.Contains(s.path, pinsName)
}

// usesBPF reports a step whose failure may leave a node without eBPF. It may then refuse to copy a busy block volume.
func (s step) usesBPF() bool { return s.action == loadsBPF || s.action == changesBPF }

// counts leaves out what cannot be durable. A copy's reads count, since a disk fails those too.
func (s step) counts() bool {
	switch s.action {
	case opens:
		return false
	case reads:
		return s.program == "" && s.inPool()
	case writes:
		return filepath.IsAbs(s.path) && !strings.HasSuffix(s.path, logName) && !strings.HasPrefix(s.path, "/memfd:")
	default:
		return true
	}
}

// describe looks into a caller that is waiting.
func (c call) describe() step {
	s := step{action: action(fmt.Sprint("system call ", c.number))}
	switch c.number {
	case unix.SYS_OPENAT:
		s.action, s.path = opens, c.pathAt()
		if flags := c.args[2]; flags&(unix.O_CREAT|unix.O_TRUNC) != 0 || flags&unix.O_TMPFILE == unix.O_TMPFILE {
			s.action = creates
		}
	case unix.SYS_PREAD64:
		s.action, s.path = reads, c.file()
	case unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_PWRITE64, unix.SYS_PWRITEV, unix.SYS_FTRUNCATE:
		s.action, s.path = writes, c.file()
	case unix.SYS_IO_SUBMIT:
		s.action, s.path = c.batch()
		s.batched = true
	case unix.SYS_FALLOCATE:
		s.action, s.path = allocates, c.file()
	case unix.SYS_FSYNC, unix.SYS_FDATASYNC:
		s.action, s.path = syncs, c.file()
	case unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2:
		s.action, s.path = renames, c.pathAt()
	case unix.SYS_UNLINKAT:
		s.action, s.path = unlinks, c.pathAt()
	case unix.SYS_BPF:
		s.action = loadsBPF
		if slices.Contains([]uint64{unix.BPF_OBJ_PIN, unix.BPF_MAP_UPDATE_ELEM, unix.BPF_MAP_DELETE_ELEM}, c.args[0]) {
			s.action = changesBPF
		}
	case unix.SYS_MOUNT:
		s.action, s.path = mountsAt, c.text(1)
	case unix.SYS_UMOUNT2:
		s.action, s.path = unmounts, c.text(0)
	case unix.SYS_FSETXATTR:
		s.action, s.path = setsAttribute, c.file()
	case unix.SYS_FREMOVEXATTR, unix.SYS_FGETXATTR:
		s.action, s.path = usesAttribute, c.file()
	case unix.SYS_GETXATTR:
		s.action = probes
	case unix.SYS_IOCTL:
		s.action, s.path = action(fmt.Sprintf("ioctl %#x", uint32(c.args[1]))), c.file()
		switch uint32(c.args[1]) {
		case unix.FICLONE, unix.FICLONERANGE:
			s.action = writes
		case unix.LOOP_CTL_REMOVE:
			s.action, s.path = dropsLoop, fmt.Sprint(loopPrefix, c.args[2])
		}
	}
	// Most calls are writes to sockets and to the log, and it does not matter whose they are.
	if s.action == writes && !s.counts() {
		return s
	}
	if program, _ := os.Readlink(c.proc("exe")); program != self() {
		s.program = filepath.Base(program)
	}
	return s
}

func (c call) proc(name string) string { return fmt.Sprintf("/proc/%d/%s", c.thread, name) }

// file returns the path of the descriptor that is the first argument.
func (c call) file() string { return c.pathOf(int32(c.args[0])) }

func (c call) pathOf(fd int32) string {
	path, _ := os.Readlink(c.proc(fmt.Sprint("fd/", fd)))
	return path
}

// batch describes the first request of an io_submit. The others do the same to the same file.
func (c call) batch() (action, string) {
	memory, err := os.Open(c.proc("mem"))
	if err != nil {
		return reads, "" // the caller has been killed
	}
	defer memory.Close()
	// From struct iocb.
	const operationAt, fdAt, write = 16, 20, 1
	var pointer [8]byte
	var request [24]byte
	_, _ = memory.ReadAt(pointer[:], int64(c.args[2]))
	_, _ = memory.ReadAt(request[:], int64(binary.NativeEndian.Uint64(pointer[:])))
	path := c.pathOf(int32(binary.NativeEndian.Uint32(request[fdAt:])))
	if binary.NativeEndian.Uint16(request[operationAt:]) == write {
		return writes, path
	}
	return reads, path
}

// text returns the string that an argument points to.
func (c call) text(argument int) string {
	memory, err := os.Open(c.proc("mem"))
	if err != nil {
		return ""
	}
	defer memory.Close()
	text := make([]byte, unix.NAME_MAX)
	_, _ = memory.ReadAt(text, int64(c.args[argument])) // it may end with its mapping
	return unix.ByteSliceToString(text)
}

// pathAt joins the first two arguments, a folder's descriptor and a name.
func (c call) pathAt() string {
	name := c.text(1)
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(c.file(), name)
}
