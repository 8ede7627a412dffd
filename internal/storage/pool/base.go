package pool

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/satchel-csi/satchel/internal/volume"
)

const (
	// baseAttribute lies on the file of an unfinished copy, so a file that is put in its place has none.
	baseAttribute = "user.satchel.base"
	baseFormat    = "v1 %s %d"
)

// Incoming is the open file of an image that a copy is filling. It remembers the last round that it has had in full.
type Incoming struct {
	File *os.File
	// next is the base of the round under way.
	next volume.Base
}

// Base returns the zero value if the file has none, or one in a format that this release does not know.
// A read that fails is an error: a base that is taken for missing would stay on the file while its data changes.
func (in *Incoming) Base() (base volume.Base, err error) {
	text := make([]byte, 128)
	n, err := unix.Fgetxattr(int(in.File.Fd()), baseAttribute, text)
	switch {
	case errors.Is(err, unix.ENODATA), errors.Is(err, unix.EOPNOTSUPP), errors.Is(err, unix.ERANGE):
		return volume.Base{}, nil
	case err != nil:
		return volume.Base{}, &os.PathError{Op: "read the base of", Path: in.File.Name(), Err: err}
	}
	if fields, _ := fmt.Sscanf(string(text[:n]), baseFormat, &base.Lineage, &base.Round); fields < 2 {
		return volume.Base{}, nil
	}
	return base, nil
}

// BeginRound must come before a round's writes. No earlier source's marks will cover those, so it voids their base.
func (in *Incoming) BeginRound(next volume.Base) error {
	in.next = next
	last, err := in.Base()
	if err != nil || last.Lineage == "" || last.Lineage == next.Lineage {
		return err
	}
	return in.DropBase()
}

// EndRound makes the round durable. Its base follows without a sync: an older one only costs a comparison of hashes.
func (in *Incoming) EndRound() error {
	if err := in.File.Sync(); err != nil {
		return err
	}
	_ = unix.Fsetxattr(int(in.File.Fd()), baseAttribute, fmt.Appendf(nil, baseFormat, in.next.Lineage, in.next.Round), 0)
	return nil
}

// DropBase makes the file durable with no base. It must come before anything but the same copy writes to the file.
func (in *Incoming) DropBase() error {
	base, err := in.Base()
	if err != nil {
		return err
	}
	if base != (volume.Base{}) {
		if err := unix.Fremovexattr(int(in.File.Fd()), baseAttribute); err != nil {
			return &os.PathError{Op: "remove the base of", Path: in.File.Name(), Err: err}
		}
	}
	return in.File.Sync()
}
