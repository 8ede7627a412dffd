package bench

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
)

var kindNames = flag.String("kinds", "", "measure commits only on the volumes whose names match this `REGEXP`")

// The targets on a disk without a volatile cache, as shares of the host folder's rate.
const (
	overwriteTarget = 0.85
	appendTarget    = 0.7
	databaseTarget  = 0.95
)

// BenchmarkCommits measures small synced writes, and what write-through mode costs the writes that are not synced.
func BenchmarkCommits(b *testing.B) {
	framework.Require(b, "fio", "sqlite3")
	if *poolFolders != "" {
		onEachPool(b, measureCommits)
		return
	}
	for _, format := range []sandbox.DiskFormat{sandbox.Ext4Disk, sandbox.XFSDisk} {
		for _, cache := range []string{"nocache", "cache"} {
			b.Run(string(format)+"/"+cache, func(b *testing.B) {
				const size = 6 * volume.GiB
				dir := framework.Dir(b)
				disk := framework.Disk(b, dir, "disk", format, size)
				// The disk is a sparse file itself. Whoever wrote to a part of it first would pay for the allocation.
				filler := folder{dir: disk}
				fio(b, filler, fmt.Sprint("--direct=1 --rw=write --bs=4m --size=", int64(size/10*9)))
				require.NoError(b, os.Remove(filler.dataFile()))
				framework.SetDiskCache(b, disk, cache == "cache")
				measureCommits(b, poolDisk{fmt.Sprintf("Pool on %s, %s", format, cache), dir, disk, format})
			})
		}
	}
}

func measureCommits(b *testing.B, pool poolDisk) {
	b.Helper()
	places := commitPlaces(b, pool)
	for _, p := range places {
		fio(b, p.folder, "--direct=1 --rw=write --bs=4m "+commitFile)
	}
	const unsynced = "--direct=1 --ioengine=libaio --iodepth=32 --rw=randwrite --bs=4k "
	runJobs(b, pool, append(fioCommits(),
		// etcd reserves its log with fallocate, and its entries do not end where a block does.
		newFile("etcd's log", "commits/s", 0, "--rw=write --bs=2300 --fdatasync=1 --fallocate=posix").by(1),
		sqliteJob("SQLite, WAL", "WAL"),
		sqliteJob("SQLite, rollback journal", "DELETE"),
		pgbenchJob(b, pool.scratch),
		rewrite("unsynced 4 KiB overwrite, depth 32", "IOPS", 0, unsynced+commitFile),
		newFile("unsynced 4 KiB first write, depth 32", "IOPS", 0, unsynced+"--fallocate=posix --size=32m"),
		newFile("unsynced 64 MiB file, then fsync", "MiB/s", 0, "--rw=write --bs=1m --end_fsync=1 --size=64m"),
	), places)
	showLoad(b)
}

const commitFile = "--size=64m"

func fioCommits() []job {
	const synced = "--rw=write --bs=4k --fdatasync=1 "
	return []job{
		rewrite("4 KiB overwrite and fdatasync", "commits/s", overwriteTarget, synced+commitFile).by(1),
		newFile("4 KiB append and fdatasync", "commits/s", appendTarget, synced+"--create_on_open=1").by(1),
	}
}

// newFile is a job on a file that stays, so that each round writes to parts of an image that were never written.
func newFile(name, unit string, target float64, options string) job {
	return job{name: name, unit: unit, target: target, run: func(b *testing.B, p place) float64 {
		b.Helper()
		dir, err := os.MkdirTemp(p.dir, "round")
		require.NoError(b, err)
		return fio(b, folder{dir: dir}, "--size=64m "+options+" "+runtimeOption())
	}}
}

// commitPlaces returns a host folder, and thin volumes on the same disk. Each name says which mode the volume got.
func commitPlaces(b *testing.B, pool poolDisk) []place {
	b.Helper()
	wanted, err := regexp.Compile(*kindNames)
	require.NoError(b, err, "-kinds")
	host := filepath.Join(pool.dir, "host")
	require.NoError(b, os.Mkdir(host, 0o750))
	places := []place{{name: "host folder", folder: folder{dir: host}}}
	driver := framework.StandaloneOn(b, pool.scratch, filepath.Join(pool.dir, "pool")+",overcommit=10",
		"--pool=back="+filepath.Join(pool.dir, "back")+",overcommit=10,writeThrough=false")
	for _, v := range []sandbox.Volume{
		{Name: "ext4"},
		{Name: "ext4", Parameters: map[string]string{"pool": "back"}},
		{Name: "xfs", Format: volume.XFS},
	} {
		kind := v.Name
		v.Name, v.Size = fmt.Sprint(v.Name, v.Parameters), placeSize
		v = driver.MustMount(b, v)
		device := filepath.Base(run(b, "findmnt", "--noheadings", "--output=SOURCE", "--mountpoint", v.Staging))
		name := kind + ", " + run(b, "cat", filepath.Join("/sys/block", device, "queue", "write_cache"))
		if wanted.MatchString(name) && name != places[len(places)-1].name {
			places = append(places, place{name: name, satchel: true, folder: folder{dir: v.Target}})
		}
	}
	return places
}

// sqliteJob inserts one row in each transaction, in batches until the round's time is up.
func sqliteJob(name, journalMode string) job {
	const batch = 500
	script := fmt.Sprintf("PRAGMA journal_mode=%s; PRAGMA synchronous=FULL; CREATE TABLE IF NOT EXISTS t(v);\n%s",
		journalMode, strings.Repeat("INSERT INTO t VALUES(randomblob(200));\n", batch))
	return job{name: name, unit: "commits/s", clients: 1, run: func(b *testing.B, p place) float64 {
		b.Helper()
		commits, start := 0, time.Now()
		for ; time.Since(start) < *runLength; commits += batch {
			sqlite := exec.CommandContext(b.Context(), "sqlite3", "-bail", filepath.Join(p.dir, journalMode+".db"))
			sqlite.Stdin = strings.NewReader(script)
			out, err := sqlite.CombinedOutput()
			require.NoError(b, err, "%s", out)
		}
		return float64(commits) / time.Since(start).Seconds()
	}}
}
