package compaction_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/satchel-csi/satchel/internal/backup/compaction"
	"github.com/satchel-csi/satchel/internal/backup/layer"
	"github.com/satchel-csi/satchel/internal/volume"
	"github.com/satchel-csi/satchel/test/framework"
)

// series keeps layers as lists of digests, without data.
type series struct {
	blocks  int
	layers  map[volume.LayerID][]change
	settled compaction.Settled
}

type change struct {
	block  int64
	digest layer.Digest
}

type image []layer.Digest

func (img image) size() (size volume.Bytes) {
	for _, digest := range img {
		size += volume.Bytes(min(digest, 1)) * layer.BlockSize
	}
	return size
}

func (img image) scatter(rng *rand.Rand, writes int) {
	for range writes {
		img[rng.IntN(len(img))] = layer.Digest(rng.Uint64() | 1)
	}
}

func (img image) fill(rng *rand.Rand) {
	for i := range img {
		img[i] = layer.Digest(rng.Uint64() | 1)
	}
}

func (s *series) image(stack compaction.Stack) image {
	img := make(image, s.blocks)
	for _, l := range stack {
		for _, c := range s.layers[l.ID] {
			img[c.block] = c.digest
		}
	}
	return img
}

func (s *series) diff(onto compaction.Stack, want image) volume.Layer {
	l := volume.Layer{ID: volume.LayerID(fmt.Sprint(len(s.layers)))}
	var changes []change
	for i, have := range s.image(onto) {
		if have != want[i] {
			changes = append(changes, change{int64(i), want[i]})
			l.Packs, l.Data = 1, l.Data+want[i:i+1].size()
		}
	}
	s.layers[l.ID] = changes
	return l
}

func (s *series) survey(l volume.Layer, visit func(start, end int64, digest layer.Digest)) error {
	for _, c := range s.layers[l.ID] {
		visit(c.block, c.block+1, c.digest)
	}
	return nil
}

// compact changes the stacks in place, and returns how much it wrote.
func (s *series) compact(t *testing.T, stacks []compaction.Stack, held volume.Bytes) (written volume.Bytes) {
	t.Helper()
	if !s.settled.Due(stacks, held) {
		return 0
	}
	samples, err := compaction.Sample(stacks, s.survey)
	require.NoError(t, err)
	for step := 0; ; step++ {
		require.Less(t, step, 100, "the rewrites do not end")
		rewrite, pays := samples.Next(stacks)
		if !pays {
			s.settled = compaction.Settle(stacks, held)
			return written
		}
		made := s.diff(rewrite.Onto, s.image(rewrite.Old))
		require.NoError(t, samples.Add(s.survey, made))
		written += made.Data
		for i := range stacks {
			stacks[i] = rewrite.Apply(stacks[i], made)
		}
	}
}

func size(layers []volume.Layer) (sum float64) {
	for _, l := range layers {
		sum += float64(l.Data)
	}
	return sum
}

// outcome has the worst of each ratio over a run.
type outcome struct{ load, stored, rewritten float64 }

// simulate takes backups, thins them, and compacts after every fourth.
func simulate(t *testing.T, blocks, backups int, write func(image, *rand.Rand, int), keep func(i, n int) bool) outcome {
	t.Helper()
	rng := rand.New(rand.NewPCG(1, 16))
	s, img := &series{blocks: 2 * blocks, layers: map[volume.LayerID][]change{}}, make(image, 2*blocks)
	img[:blocks].fill(rng)
	stacks, images := map[int]compaction.Stack{}, map[int]image{}
	var worst outcome
	var uploaded, rewritten volume.Bytes
	for n := range backups + 1 {
		write(img, rng, n)
		made := s.diff(stacks[n-1], img)
		stacks[n], images[n] = append(slices.Clone(stacks[n-1]), made), slices.Clone(img)
		uploaded += made.Data
		maps.DeleteFunc(stacks, func(i int, _ compaction.Stack) bool { return !keep(i, n) })
		if n%4 != 0 {
			continue
		}
		numbers := slices.Sorted(maps.Keys(stacks))
		var list []compaction.Stack
		for _, i := range numbers {
			list = append(list, stacks[i])
		}
		rewritten += s.compact(t, list, img.size())

		var needed float64
		previous := make(image, len(img))
		for k, i := range numbers {
			stacks[i] = list[k]
			require.LessOrEqual(t, len(list[k]), compaction.Depth)
			for block, digest := range images[i] {
				if digest != previous[block] && digest != layer.Zeros {
					needed += layer.BlockSize
				}
			}
			previous = images[i]
		}
		require.LessOrEqual(t, len(stacks[n]), compaction.LatestDepth)
		worst.load = max(worst.load, size(stacks[n])/float64(img.size()))
		worst.stored = max(worst.stored, size(compaction.Layers(list))/needed)
	}
	for i, stack := range stacks {
		require.True(t, slices.Equal(images[i], s.image(stack)), "backup %d has changed", i)
	}
	worst.rewritten = float64(rewritten) / float64(uploaded)
	t.Logf("the latest restore reads %.2f, the bucket holds %.2f, compaction writes %.1f", worst.load, worst.stored, worst.rewritten)
	return worst
}

func thinned(i, n int) bool { return n-i < 6 || i%10 == 0 && n-i < 50 || i%50 == 0 }

func TestRestoresStayQuickAndTheBucketSmall(t *testing.T) {
	framework.Slow(t)
	const blocks = 1024
	workloads := map[string]func(image, *rand.Rand, int){
		"light":     func(img image, rng *rand.Rand, _ int) { img[:blocks].scatter(rng, 1) },
		"scattered": func(img image, rng *rand.Rand, _ int) { img[:blocks].scatter(rng, blocks/128) },
		"heavy":     func(img image, rng *rand.Rand, _ int) { img[:blocks].scatter(rng, blocks/10) },
		"rewritten": func(img image, rng *rand.Rand, _ int) { img[:blocks].fill(rng) },
		"hot spot":  func(img image, rng *rand.Rand, _ int) { img[:blocks/16].fill(rng) },
		"growing":   func(img image, rng *rand.Rand, n int) { img[blocks+5*n:][:5].fill(rng) },
		"log": func(img image, rng *rand.Rand, n int) {
			clear(img[5*n:][:5])
			img[blocks+5*n:][:5].fill(rng)
		},
		"emptied": func(img image, rng *rand.Rand, n int) {
			if img[:16].scatter(rng, 1); n == 101 {
				clear(img[blocks/8:])
			}
		},
	}
	// Each says whether backup i stays once backup n is taken.
	retentions := map[string]func(i, n int) bool{
		"thinned": thinned,
		"last":    func(i, n int) bool { return i == n },
		"last 24": func(i, n int) bool { return n-i < 24 },
		"all":     func(int, int) bool { return true },
	}
	for workload, write := range workloads {
		for retention, keep := range retentions {
			t.Run(workload+", "+retention, func(t *testing.T) {
				worst := simulate(t, blocks, 200, write, keep)
				assert.LessOrEqual(t, worst.load, 1.4)
				assert.LessOrEqual(t, worst.stored, 2.0)
				assert.LessOrEqual(t, worst.rewritten, 6.0)
			})
		}
	}
}

func TestASampleIsEnoughForALargeVolume(t *testing.T) {
	const blocks = 100_000
	worst := simulate(t, blocks, 60, func(img image, rng *rand.Rand, _ int) { img[:blocks].scatter(rng, blocks/64) }, thinned)
	assert.LessOrEqual(t, worst.load, 1.4)
	assert.LessOrEqual(t, worst.stored, 2.0)
}

func TestDepthStaysBoundedWhenNothingIsEverDeleted(t *testing.T) {
	const blocks = 64
	write := func(img image, rng *rand.Rand, _ int) { img[:blocks].scatter(rng, 4) }
	assert.LessOrEqual(t, simulate(t, blocks, 400, write, func(int, int) bool { return true }).stored, 2.5)
}
