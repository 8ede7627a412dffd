// Package filesystem formats, checks and mounts the filesystems inside volumes.
package filesystem

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/satchel-csi/satchel/internal/logs"
)

// passedFile is how a program names the file that run hands to it.
const passedFile = "/proc/self/fd/3"

// run runs a program to its end and returns the tail of its output.
//
// A caller that gives up does not stop the program: a long repair would
// otherwise start over at every retry. The driver's death does stop it, so it
// cannot write to an image that the next driver is working on.
func run(ctx context.Context, file *os.File, program string, args ...string) (string, error) {
	var output tail
	cmd := exec.CommandContext(context.WithoutCancel(ctx), program, args...)
	cmd.Stdout, cmd.Stderr = &output, &output
	cmd.Env = environment(program)
	if file != nil {
		cmd.ExtraFiles = []*os.File{file}
	}
	// Its own process group keeps it from a Ctrl-C that is meant for the driver.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}

	// The death signal is tied to the starting thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	start := time.Now()
	err := cmd.Run()

	text := string(bytes.TrimSpace(output))
	logs.From(ctx).Info("ran a program", zap.String("program", program), zap.Strings("args", args),
		zap.Duration("took", time.Since(start)), zap.String("output", text), zap.Error(err))
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", program, err, strings.Join(strings.Fields(text), " "))
		if cause, blamed := diskCause(text); blamed {
			return text, diskError{err, cause}
		}
	}
	return text, err
}

// diskCause returns the disk's error that a program's output names.
func diskCause(output string) (cause syscall.Errno, blamed bool) {
	output = strings.ToLower(output)
	for _, cause := range []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EIO, syscall.EROFS} {
		if strings.Contains(output, cause.Error()) {
			return cause, true
		}
	}
	// e2fsck can lose the cause of a failed write, and then gives "Success" as the reason.
	return syscall.EIO, strings.Contains(output, "error writing block")
}

// diskError is a program's failure whose output blames the disk. No exit code tells that.
type diskError struct {
	error

	cause syscall.Errno
}

func (e diskError) Unwrap() error { return e.cause }

func environment(program string) []string {
	env := append(os.Environ(), "LC_ALL=C")
	if program == "e2fsck" || program == "resize2fs" {
		// These update a superblock a few bytes at a time, so a kill leaves it with a
		// bad checksum, which e2fsck -p cannot mend. This makes them write whole blocks.
		env = append(env, "UNIX_IO_FORCE_BOUNCE=1")
	}
	if program == "e2fsck" {
		env = append(env, "E2FSCK_CONFIG="+passedFile)
	}
	return env
}

// tail keeps the last bytes written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	const keep = 2048
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-keep):]
	return len(p), nil
}
