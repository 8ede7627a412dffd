package changes

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/satchel-csi/satchel/internal/linux/loop"
)

func TestCountJudgesEachKindOfReading(t *testing.T) {
	idle := func(completed uint64) loop.Reading { return loop.Reading{Completed: completed} }
	busy := func(completed uint64) loop.Reading { return loop.Reading{Busy: true, Completed: completed} }
	for name, c := range map[string]struct {
		count   count
		reading loop.Reading
		before  uint64
		want    verdict
		then    trust
	}{
		"all complete":             {count{trust: aligned, seen: 8}, idle(8), 8, verdict{quiet: true}, aligned},
		"one in flight":            {count{trust: aligned, seen: 8}, busy(4), 8, verdict{}, aligned},
		"one not counted yet":      {count{trust: aligned, seen: 8}, idle(4), 8, verdict{}, aligned},
		"one logged during a look": {count{trust: aligned, seen: 8}, idle(8), 4, verdict{}, aligned},
		"a miss behind a write":    {count{trust: aligned, seen: 8}, busy(8), 8, verdict{}, aligned},
		"a miss":                   {count{trust: aligned, seen: 8}, idle(12), 8, verdict{doubted: true, miscounted: true}, unaligned},
		"a miss on a busy device":  {count{trust: aligned, seen: 8}, busy(12), 8, verdict{doubted: true, miscounted: true}, unaligned},
		"blind, unwritten":         {count{trust: blind, seen: 8}, idle(8), 8, verdict{quiet: true}, blind},
		"blind, written":           {count{trust: blind, seen: 8}, idle(12), 8, verdict{quiet: true, doubted: true}, blind},
		"blind, being written":     {count{trust: blind, seen: 8}, busy(8), 8, verdict{}, blind},
		"no baseline while busy":   {count{trust: unaligned}, busy(8), 0, verdict{doubted: true}, unaligned},
		"a first baseline":         {count{trust: unaligned}, idle(8), 0, verdict{doubted: true}, tentative},
	} {
		require.Equal(t, c.want, c.count.judge(c.reading, c.before, time.Time{}), name)
		require.Equal(t, c.then, c.count.trust, name)
	}
}

func TestCountersThatStayBehindTheLogAreADoubt(t *testing.T) {
	c, behind, now := count{trust: aligned, seen: 8}, loop.Reading{Completed: 4}, time.Now()
	for range 2 * mostLagging {
		require.Equal(t, verdict{}, c.judge(behind, 8, now))
	}
	require.Equal(t, verdict{doubted: true, miscounted: true}, c.judge(behind, 8, now.Add(longestLag)))
}

func TestSavedMarksAreRefusedIfDamagedOrNewer(t *testing.T) {
	marks := savedMarks{Boot: "boot", Cursors: []savedCursor{{Lineage: "L", Round: 3, Changed: []byte{1, 2}}}}
	data, err := encode(marks)
	require.NoError(t, err)
	decoded, err := decode(data)
	require.NoError(t, err)
	require.Equal(t, marks, decoded)

	_, err = decode(bytes.Replace(data, []byte(`"round":3`), []byte(`"round":2`), 1))
	require.ErrorContains(t, err, "checksum")
	_, err = decode(bytes.Replace(data, []byte(`"version":1`), []byte(`"version":2`), 1))
	require.ErrorContains(t, err, "format version 2")
	_, err = decode(data[:len(data)/2])
	require.Error(t, err)
}
