package journal

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/satchel-csi/satchel/internal/linux/extent"
	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/storage/pool"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
)

var seeds = flag.Int("seeds", 1, "how many histories the model test cuts at every step")

const (
	modelBlocks = 12
	modelSize   = modelBlocks * extent.BlockSize
)

// pair is a volume on its owner, and its standby.
type pair struct {
	data     []byte
	contents volume.Contents
	// marks count from acked.
	marks extent.Set
	acked volume.Base

	rec     *storage.Record
	journal *Journal
	path    string
}

type snapshot struct {
	data     []byte
	contents volume.Contents
}

// model is the owner of a set, and the node with its standbys, each in a pool of its own.
type model struct {
	*disk
	set     []*pair
	buffers *extent.Buffers
	// source is a file from which the owner takes its digests.
	source *os.File

	script   *rand.Rand
	instants map[CommitID][]snapshot
	// sure is the last commit that was answered or found, and tried the last that was begun.
	sure, tried CommitID
}

func newModel(t *testing.T, members int) *model {
	t.Helper()
	m := &model{disk: &disk{t: t}}
	var configs []pool.Config
	for i := range members {
		configs = append(configs, pool.Config{Name: volume.PoolName(fmt.Sprint("p", i)), Dir: t.TempDir(), Overcommit: 1})
	}
	pools, err := storage.Open(t.Context(), "node", configs, nil)
	require.NoError(t, err)
	t.Cleanup(pools.Close)
	for i, p := range pools.All() {
		id := volume.NewID(volume.KindVolume, string(p.Name()))
		h, err := pools.Lock(t.Context(), id)
		require.NoError(t, err)
		img := volume.Image{Spec: volume.DefaultSpec(volume.Block).SizedFor(modelSize), Generation: 1, State: volume.Standby}
		rec, err := h.Add(p, img, modelSize)
		require.NoError(t, err)
		require.NoError(t, rec.Allocate())
		m.set = append(m.set, &pair{rec: rec, path: filepath.Join(configs[i].Dir, "images", string(id))})
	}
	m.buffers, err = extent.NewBuffers()
	require.NoError(t, err)
	t.Cleanup(m.buffers.Close)
	m.source, err = os.Create(filepath.Join(t.TempDir(), "source"))
	require.NoError(t, err)
	t.Cleanup(func() { m.source.Close() })
	t.Cleanup(m.disconnect)
	return m
}

// begin starts a history, with standbys that have had nothing.
func (m *model) begin(seed, faults uint64) {
	m.disconnect()
	m.script, m.random = rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, faults+1))
	m.files, m.instants, m.sure, m.tried = map[string]*history{}, map[CommitID][]snapshot{}, 0, 0
	m.failAt(0, false)
	for _, p := range m.set {
		*p = pair{rec: p.rec, path: p.path, data: make([]byte, modelSize), acked: volume.Base{Lineage: "first"}}
		for _, part := range []pool.JournalPart{pool.CommitRecord, pool.JournalIndex, pool.JournalOverlay} {
			require.NoError(m.t, os.WriteFile(p.path+string(part), nil, 0o600))
		}
		require.NoError(m.t, os.WriteFile(p.path+".img", p.data, 0o600))
	}
}

func (m *model) disconnect() {
	for _, p := range m.set {
		if p.journal != nil {
			p.journal.Close()
			p.journal = nil
		}
	}
}

// connect settles the members in any order.
func (m *model) connect() (err error) {
	m.disconnect()
	for _, i := range m.random.Perm(len(m.set)) {
		p := m.set[i]
		p.journal, err = open(p.rec.Image, func(j *Journal) error {
			m.attach(j)
			return j.load()
		})
		if err != nil {
			return err
		}
		var others []Record
		for _, other := range m.set {
			record, err := Inspect(other.rec.Image)
			require.NoError(m.t, err)
			others = append(others, record)
		}
		if err := p.journal.Settle(m.t.Context(), p.rec, others); err != nil {
			return err
		}
	}
	return nil
}

// work writes to a volume, or discards some of it.
func (m *model) work(p *pair) {
	for range m.script.IntN(4) {
		first := m.script.Int64N(modelBlocks)
		r := extent.Range{Offset: first * extent.BlockSize, Length: (1 + m.script.Int64N(min(4, modelBlocks-first))) * extent.BlockSize}
		copy(p.data[r.Offset:r.End()], bytes.Repeat([]byte{byte(max(0, m.script.IntN(340)-85))}, int(r.Length)))
		p.marks.Add(r)
	}
}

// round sends what is marked, or what differs if the marks do not cover all that the standby lacks.
func (m *model) round(p *pair) error {
	j, ctx := p.journal, m.t.Context()
	marked, next := j.Base().Includes(p.acked), p.acked.Next()
	if marked {
		next = j.Base().Next()
	}
	_, err := m.source.WriteAt(p.data, 0)
	require.NoError(m.t, err)
	source := extent.Reader{File: m.source, Buffers: m.buffers}
	if err := j.BeginRound(next); err != nil {
		return err
	}
	if err := j.Extend(modelSize); err != nil {
		return err
	}
	if !marked {
		whole := []extent.Range{{Length: modelSize}}
		ours, err := source.Digests(ctx, 1, whole)
		require.NoError(m.t, err)
		theirs, err := j.Digests(ctx, m.buffers, 1, whole)
		require.NoError(m.t, err)
		p.marks = extent.Set{}
		for i := range ours {
			if ours[i] != theirs[i] {
				p.marks.Add(extent.Range{Offset: int64(i) * extent.BlockSize, Length: extent.BlockSize})
			}
		}
	}
	for r := range p.marks.Ranges() {
		if err := source.Send(ctx, r.One(), j); err != nil {
			return err
		}
	}
	if err := j.EndRound(); err != nil {
		return err
	}
	p.marks, p.acked = extent.Set{}, next
	return nil
}

func (m *model) rounds() error {
	for _, p := range m.set {
		if err := m.round(p); err != nil {
			return err
		}
	}
	return nil
}

func (m *model) commit() error {
	m.tried++
	var set []Member
	for _, p := range m.set {
		m.instants[m.tried] = append(m.instants[m.tried], snapshot{slices.Clone(p.data), p.contents})
		set = append(set, Member{Journal: p.journal, Record: p.rec, Source: volume.Image{Contents: p.contents}, Base: p.acked})
	}
	if err := Commit(m.t.Context(), m.buffers, Instant{ID: m.tried, At: time.Now()}, set); err != nil {
		return err
	}
	m.sure = m.tried
	return nil
}

func (m *model) images() (set []storage.Image) {
	for _, p := range m.set {
		set = append(set, p.rec.Image)
	}
	return set
}

// requireInstant checks that settled standbys show exactly one instant, and none before the last that was answered.
func (m *model) requireInstant() {
	shown := m.set[0].journal.state.Shown.ID
	require.Contains(m.t, []CommitID{m.sure, m.tried}, shown)
	m.sure = shown
	for i, p := range m.set {
		require.Equal(m.t, shown, p.journal.state.Shown.ID, "the members show different instants")
		if shown != 0 {
			image, err := os.ReadFile(p.path + ".img")
			require.NoError(m.t, err)
			require.True(m.t, bytes.Equal(m.instants[shown][i].data, image), "member %d is not at instant %d", i, shown)
			require.Equal(m.t, m.instants[shown][i].contents, p.rec.Contents)
		}
	}
}

// fault is what becomes of the node when a step fails.
type fault int

const (
	failedCall fault = iota
	powerCut
	// killThenPowerCut ends the process, and cuts the power during the next one's recovery or first round.
	killThenPowerCut
)

func (m *model) recoverFrom(f fault) {
	if f == killThenPowerCut {
		m.failAt(1+m.random.IntN(24), true)
		err := m.connect()
		for _, p := range m.set {
			if err == nil {
				m.work(p)
				err = m.round(p)
			}
		}
		if err != nil {
			require.ErrorIs(m.t, err, errInjected)
		}
	}
	m.disconnect()
	if f != failedCall {
		m.cutPower()
	}
	m.failAt(0, false)
	announced := Shown(m.images()).ID
	require.NoError(m.t, m.connect())
	m.requireInstant()
	require.Equal(m.t, m.sure, announced, "the set announced another instant than it came to")
}

// run plays a history in which one step fails, and reports whether the history has that many steps.
func (m *model) run(seed uint64, step int, f fault) (failed bool) {
	m.begin(seed, uint64(step)*3+uint64(f))
	m.failAt(step, f != failedCall)
	survive := func(work func() error) {
		if err := work(); err != nil {
			require.ErrorIs(m.t, err, errInjected)
			failed = true
			m.recoverFrom(f)
			require.NoError(m.t, work())
		}
	}
	survive(m.connect)
	const instants = 4
	for instant := range instants {
		for turn := range 2 {
			for i, p := range m.set {
				if idle := instant == instants-1 && i == 0; !idle {
					m.work(p)
				}
				// An owner that has lost its marks, in the middle of an interval.
				if instant == 2 && turn == 1 && i == 0 {
					p.acked = volume.Base{Lineage: "second"}
				}
			}
			if turn == 0 {
				survive(m.rounds)
			}
		}
		if instant == 1 {
			m.set[0].contents = volume.Contents{Formatted: true, FilesystemSize: modelSize}
		}
		survive(func() error {
			if err := m.rounds(); err != nil {
				return err
			}
			return m.commit()
		})
		m.requireInstant()
	}
	return failed
}

func TestSetShowsOneInstantAfterAFaultAtAnyStep(t *testing.T) {
	framework.Slow(t)
	for _, members := range []int{1, 2} {
		for f, name := range map[fault]string{failedCall: "error", powerCut: "power cut", killThenPowerCut: "kill"} {
			t.Run(fmt.Sprint(members, " members, ", name), func(t *testing.T) {
				t.Parallel()
				m := newModel(t, members)
				var seed uint64
				var step int
				defer func() { t.Logf("ended with seed %d, at step %d", seed, step) }()
				for n := range uint64(*seeds) {
					seed = 3*n + uint64(f)
					for step = 1; m.run(seed, step, f); {
						step++
					}
					require.Greater(t, step, 30*members)
				}
			})
		}
	}
}
