package journal

import (
	"context"
	"errors"
	"slices"

	"github.com/satchel-csi/satchel/internal/storage"
	"github.com/satchel-csi/satchel/internal/volume"
)

// SetOf returns the standbys of the set that one belongs to, in the order of their ids.
// It fails unless the node keeps them all, for the same owner and epoch.
func SetOf(pools *storage.Pools, member volume.Image) ([]storage.Image, error) {
	own := member.Pairing
	if member.State != volume.Standby || own == nil {
		return nil, volume.ErrPrecondition.Errorf("%s on %s is %s, and no standby", member.ID, pools.Node(), member.State)
	}
	together := func(img storage.Image) bool {
		p := img.Pairing
		return img.State == volume.Standby && p != nil &&
			p.Epoch == own.Epoch && p.Node == own.Node && slices.Equal(p.Set, own.Set)
	}
	var set []storage.Image
	for _, id := range own.Set {
		copies := pools.CopiesOf(id)
		i := slices.IndexFunc(copies, together)
		if i < 0 {
			return nil, volume.ErrPrecondition.Errorf("%s keeps no standby of %s in epoch %d, so the set of %s is incomplete",
				pools.Node(), id, own.Epoch, member.ID)
		}
		set = append(set, copies[i])
	}
	return set, nil
}

// Shown returns the instant at which a set could be promoted, or the zero value. It needs no lock.
func Shown(set []storage.Image) Instant {
	var last []Record
	for {
		records := make([]Record, len(set))
		for i, img := range set {
			var err error
			if _, err = img.Pool.Files.Examine(img.Image); err == nil {
				records[i], err = Inspect(img)
			}
			if err != nil {
				return Instant{}
			}
		}
		// A commit between two of the reads makes the members seem to disagree.
		if common := Common(records); common.ID != 0 || slices.Equal(records, last) {
			return common
		}
		last = records
	}
}

// OpenSettled opens the journal of a standby, and settles it with what the rest of its set has recorded.
// The other members need not be locked: none can begin a commit without this one.
func OpenSettled(ctx context.Context, pools *storage.Pools, rec *storage.Record) (*Journal, error) {
	j, err := Open(rec.Image)
	if err != nil || j.state.Settled() {
		return j, err
	}
	var others []Record
	if j.state.phase == prepared && rec.Pairing != nil {
		others, err = recordsOf(pools, rec.Pairing.Set)
	}
	if err == nil {
		err = j.Settle(ctx, rec, others)
	}
	if err != nil {
		j.Close()
		return nil, err
	}
	return j, nil
}

// recordsOf leaves out a damaged member, whose set has no instant whichever way the others go. Any other error may
// pass, and the member that it hides may be the only one to know that the set has committed.
func recordsOf(pools *storage.Pools, set []volume.ID) (records []Record, err error) {
	for _, id := range set {
		for _, img := range pools.CopiesOf(id) {
			switch record, err := Inspect(img); {
			case err == nil:
				records = append(records, record)
			case !errors.Is(err, volume.ErrDamaged):
				return nil, err
			}
		}
	}
	return records, nil
}

// Settle ends a standby's commit that was cut short, if there is one, and returns its record. No transfer may run.
// It goes on when ctx ends, since a long apply would never finish if each caller's deadline made it start again.
func Settle(ctx context.Context, pools *storage.Pools, rec *storage.Record) (Record, error) {
	if record, err := Inspect(rec.Image); err != nil || record.Settled() {
		return record, err
	}
	j, err := OpenSettled(context.WithoutCancel(ctx), pools, rec)
	if err != nil {
		return Record{}, err
	}
	defer j.Close()
	return j.state, nil
}
