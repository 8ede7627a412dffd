package crash

import (
	"os"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/satchel-csi/satchel/internal/demo/sandbox"
	"github.com/satchel-csi/satchel/internal/volume"
)

// grownSize is enough for a second group of blocks in ext4.
const grownSize = 160 * volume.MiB

// committing creates a thin and a thick volume in a new pool, and commits to them across an unmount.
func committing(format volume.Format) func(*recording) func(*reboot) {
	volumes := []sandbox.Volume{describe("thin", format, volume.Thin), describe("thick", format, volume.Thick)}
	return func(r *recording) func(*reboot) {
		var created []call
		for _, v := range volumes {
			created = append(created, r.create(v))
		}
		for range 2 {
			var mounted []sandbox.Volume
			for _, v := range volumes {
				mounted = append(mounted, r.mount(0, v))
			}
			r.commit(50, mounted...)
			r.unmount(mounted...)
		}

		return func(b *reboot) {
			b.start(0)
			for i, v := range volumes {
				b.requireVolume(v, created[i])
			}
			b.requireAllCommits(0, volumes...)
		}
	}
}

// growingAndDeleting takes a thin ext4 volume and a thick block volume through their lives.
func growingAndDeleting(r *recording) func(*reboot) {
	type life struct {
		sandbox.Volume
		created, grown, deleted call
	}
	grow := func(s *site, v sandbox.Volume) error {
		_, err := s.nodes[0].Grow(s.ctx, v, grownSize)
		return err
	}
	lives := []*life{{Volume: describe("thin", volume.Ext4, volume.Thin)}, {Volume: describe("thick", volume.Block, volume.Thick)}}
	r.cutFromHere()
	for _, v := range lives {
		v.created = r.create(v.Volume)
		mounted := r.mount(0, v.Volume)
		r.commit(3, mounted)
		v.grown = r.call(func() error { return grow(&r.site, v.Volume) })
		r.unmount(mounted)
		r.mount(0, v.Volume) // this grows the filesystem
		r.commit(3, mounted)
		r.unmount(mounted)
	}
	for _, v := range lives {
		v.deleted = r.call(func() error { return r.nodes[0].Delete(r.ctx, v.Volume) })
	}

	return func(b *reboot) {
		node := b.start(0)
		for _, v := range lives {
			if b.begun(v.deleted) {
				b.requireDeleted(0, v.ID, v.deleted, func() error { return node.Delete(b.ctx, v.Volume) })
				continue
			}
			b.requireVolume(v.Volume, v.created)
			if b.answered(v.grown) {
				require.Equal(b.t, grownSize, b.find(0, v.ID).Spec.Size, "the growth of %s was acknowledged", v.Name)
			}
			if b.begun(v.grown) {
				require.NoError(b.t, grow(&b.site, v.Volume))
			}
			b.requireAllCommits(0, v.Volume)
			b.requireRoom(v.Volume)
		}
	}
}

// growingExt4 cuts the power only while a mount grows an ext4 filesystem. A driver without CAP_SYS_RESOURCE does that
// with resize2fs, which has no journal.
func growingExt4(r *recording) func(*reboot) {
	v := r.inUse(describe("thin", volume.Ext4, volume.Thin))[0]
	r.unmount(v)
	_, err := r.nodes[0].Grow(r.ctx, v, grownSize)
	require.NoError(r.t, err)
	r.cutFromHere()
	r.mount(0, v)

	return func(b *reboot) {
		b.start(0)
		b.requireAllCommits(0, v)
		b.requireRoom(v)
	}
}

// requireRoom checks that a filesystem fills its volume, and that a thick volume has its blocks.
func (b *reboot) requireRoom(v sandbox.Volume) {
	img := b.find(0, v.ID)
	if img.Spec.Provisioning == volume.Thick {
		require.GreaterOrEqual(b.t, b.nodes[0].Store().CopiesOf(v.ID)[0].Pool.Files.Allocated(v.ID), img.Spec.Size)
	}
	if v.Format != volume.Block {
		v = b.on(0, v)
		require.NoError(b.t, b.nodes[0].Mount(b.ctx, v))
		var stat unix.Statfs_t
		require.NoError(b.t, os.NewSyscallError("statfs", unix.Statfs(v.Target, &stat)))
		require.Greater(b.t, volume.Bytes(stat.Blocks)*volume.Bytes(stat.Frsize), img.Spec.Size/2, "the filesystem has not grown")
	}
}
