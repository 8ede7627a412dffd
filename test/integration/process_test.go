package integration

import (
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	registerapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
)

func probe(t *testing.T, d framework.Standalone) error {
	t.Helper()
	_, err := d.Identity.Probe(t.Context(), &csi.ProbeRequest{})
	return err
}

func TestSecondProcessIsRefusedAndHarmsNothing(t *testing.T) {
	t.Parallel()
	d := newDriver(t)
	for pool, refusal := range map[string]string{d.Pool: "already in use by another Satchel process", d.Dir + "/other": "another process is serving"} {
		second := exec.CommandContext(t.Context(), d.Binary, "standalone", "--pool", "default="+pool, "--endpoint", "unix://"+d.Socket())
		out, err := second.CombinedOutput()
		require.EqualError(t, err, "exit status 1")
		require.Contains(t, string(out), refusal)
		require.FileExists(t, d.Socket())
		require.NoError(t, probe(t, d))
	}
}

func TestProbeFailsWhileThePoolIsUnusable(t *testing.T) {
	t.Parallel()
	d := newDriver(t)
	requireUnusable := func(reason string) {
		requireCode(t, codes.FailedPrecondition, probe(t, d), reason)
		require.Zero(t, room(t, d, nil))
		_, err := d.Create(t.Context(), smallVolume(t, volume.Ext4))
		requireCode(t, codes.ResourceExhausted, err, reason)
	}

	run(t, "mount", "-o", "remount,ro", d.Pool)
	requireUnusable("read-only file system")
	run(t, "mount", "-o", "remount,rw", d.Pool)
	require.NoError(t, probe(t, d))

	run(t, "mount", "-t", "tmpfs", "cover", d.Pool)
	requireUnusable("check that its disk is mounted")
	require.NoError(t, os.WriteFile(d.Pool+"/pool.json", []byte(`{"version":1,"id":"other"}`), 0o600))
	requireUnusable("now holds pool other")
	run(t, "umount", d.Pool)
	require.NoError(t, probe(t, d))
}

func TestNodeInfoHasNoVolumeLimitUnlessOneIsSet(t *testing.T) {
	t.Parallel()
	for want, flags := range map[int64][]string{0: nil, 7: {"--max-volumes", "7"}} {
		info, err := newDriver(t, flags...).Node.NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
		require.NoError(t, err)
		require.Equal(t, framework.NodeName, info.GetNodeId())
		require.Equal(t, want, info.GetMaxVolumesPerNode())
	}
}

func TestSIGTERMFinishesCallsInFlightAndLeavesVolumesMounted(t *testing.T) {
	t.Parallel()
	d := newDriver(t)
	mounted := d.MustMount(t, sandbox.Volume{Name: "mounted", Size: small})
	v := d.MustCreate(t, smallVolume(t, volume.Ext4))
	stage := stallStage(t, d, v)

	stopped := make(chan error, 1)
	go func() { stopped <- d.Stop() }()
	require.Eventually(t, func() bool { return probe(t, d) != nil }, patience, poll)
	require.NoError(t, stage.finish())
	require.NoError(t, <-stopped)

	require.NoFileExists(t, d.Socket())
	require.Len(t, mountsAt(t, v.Staging), 1)
	require.Len(t, mountsAt(t, mounted.Target), 1)
	writeData(t, mounted)
}

func TestSlowCallHoldsUpOnlyItsOwnVolume(t *testing.T) {
	framework.Slow(t)
	t.Parallel()
	d := newDriver(t)
	v := d.MustCreate(t, smallVolume(t, volume.Ext4))
	stage := stallStage(t, d, v)
	destroy(t, d, d.MustMount(t, sandbox.Volume{Name: "other", Size: small}))
	requireCode(t, codes.Aborted, d.Delete(t.Context(), v))
	require.NoError(t, stage.finish())
}

func TestReadinessWaitsForKubeletAndProbeDoesNot(t *testing.T) {
	t.Parallel()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := listener.Addr().String()
	require.NoError(t, listener.Close())
	registry := framework.Dir(t)
	d := newDriver(t, "--registration-dir", registry, "--http-address", address)
	await := func(path string, want int) {
		require.Eventually(t, func() bool {
			req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+path, nil)
			resp, err := http.DefaultClient.Do(req)
			return err == nil && resp.Body.Close() == nil && resp.StatusCode == want
		}, patience, poll, "%s never answers %d", path, want)
	}
	await("/healthz", http.StatusOK)
	await("/readyz", http.StatusServiceUnavailable)
	require.Zero(t, scrape(t, framework.Endpoint(address)).Value(t, "satchel_kubelet_registered"))
	require.NoError(t, probe(t, d))

	var sockets []string
	require.Eventually(t, func() bool {
		sockets, _ = filepath.Glob(registry + "/[^.]*.sock")
		return len(sockets) == 1
	}, patience, poll)
	conn, err := grpc.NewClient("unix://"+sockets[0], grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer conn.Close()
	kubelet := registerapi.NewRegistrationClient(conn)
	info, err := kubelet.GetInfo(t.Context(), &registerapi.InfoRequest{}, grpc.WaitForReady(true))
	require.NoError(t, err)
	require.Equal(t, d.Socket(), info.GetEndpoint())
	_, err = kubelet.NotifyRegistrationStatus(t.Context(), &registerapi.RegistrationStatus{PluginRegistered: true})
	require.NoError(t, err)
	await("/readyz", http.StatusOK)
	require.EqualValues(t, 1, scrape(t, framework.Endpoint(address)).Value(t, "satchel_kubelet_registered"))

	require.NoError(t, d.Stop())
	require.NoFileExists(t, sockets[0])
}
