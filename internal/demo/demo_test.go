package demo_test

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/test/framework"
)

// command prepares the real command. The test fails if it leaves anything behind.
func command(t *testing.T) *exec.Cmd {
	t.Helper()
	framework.Require(t, "mkfs.ext4", "mkfs.xfs")
	dir := framework.Dir(t)
	t.Cleanup(func() {
		files, err := os.ReadDir(dir)
		require.NoError(t, err)
		require.Empty(t, files)
		devices, err := sandbox.DevicesBelow(dir)
		require.NoError(t, err)
		require.Empty(t, devices)
	})
	cmd := exec.CommandContext(t.Context(), framework.Binary(t), "demo")
	cmd.Env = append(os.Environ(), "TMPDIR="+dir)
	return cmd
}

// startUntil starts the demo and returns its output once it has told a step.
func startUntil(t *testing.T, cmd *exec.Cmd, title string) io.Closer {
	t.Helper()
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), title) {
			return out
		}
	}
	require.Failf(t, "the demo ended early", "it never told %q: %v", title, cmd.Wait())
	return nil
}

func TestDemoRunsOnTheTunedPath(t *testing.T) {
	out, err := command(t).CombinedOutput()
	require.NoError(t, err, "%s", out)
	for _, want := range []string{
		`\d+ ms  /dev/loop\d+: direct I/O, 4096-byte sectors`, "no space left on device",
		`commits 1 to \d+ are intact`, "128 MiB to 512 MiB", "the same", "the pool is empty",
		`only [\d.]+ [KM]iB more`, `all \d+ commits are back`,
		`in a pause of \d`, `all \d+ acknowledged commits are on node-2`, "node-1 holds nothing",
		"node-2 lost its lease", `node-1 has commits 1 to \d+`,
	} {
		require.Regexp(t, want, string(out))
	}
}

func TestDemoCleansUpAfterASignal(t *testing.T) {
	framework.Slow(t)
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		for _, title := range []string{"Satchel demo", "Create a volume", "Write a file", "Unmount and mount again", "Start two nodes", "Start a writer"} {
			t.Run(signal.String()+" after "+title, func(t *testing.T) {
				cmd := command(t)
				var stderr strings.Builder
				cmd.Stderr = &stderr
				startUntil(t, cmd, title)
				require.NoError(t, cmd.Process.Signal(signal))
				require.Error(t, cmd.Wait())
				require.Equal(t, "satchel: the demo was interrupted\n", stderr.String())
			})
		}
	}
}

func TestDemoCleansUpWhenItsReaderLeaves(t *testing.T) {
	framework.Slow(t)
	cmd := command(t)
	require.NoError(t, startUntil(t, cmd, "Format and mount it").Close())
	require.NoError(t, cmd.Wait())
}

func TestDemoCleansUpAfterAFailedStep(t *testing.T) {
	cmd, programs := command(t), framework.Dir(t)
	require.NoError(t, os.WriteFile(filepath.Join(programs, "mkfs.ext4"), []byte("#!/bin/sh\necho out of order\nexit 1\n"), 0o700))
	cmd.Env = append(cmd.Env, "PATH="+programs+":"+os.Getenv("PATH"))
	out, err := cmd.CombinedOutput()
	require.Error(t, err)
	require.Regexp(t, `(?s)Format and mount it +\d+ ms  FAILED.*Clean up.*out of order.*the driver's log`, string(out))
}

func TestDemoNamesAMissingProgram(t *testing.T) {
	cmd := command(t)
	cmd.Env = append(cmd.Env, "PATH="+t.TempDir())
	out, err := cmd.CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), "mkfs.ext4 is not installed")
}

func TestDemoAsksForRoot(t *testing.T) {
	const nobody = 65534
	cmd := command(t)
	// The binary lies in a folder that another user may not enter.
	binary, err := os.Open(cmd.Path)
	require.NoError(t, err)
	defer binary.Close()
	cmd.Path, cmd.ExtraFiles = "/proc/self/fd/3", []*os.File{binary}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	out, err := cmd.CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), "root is needed")
}
