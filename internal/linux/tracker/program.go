package tracker

import (
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
)

// The program hooks the issue of a request. A hook on completion now and then misses one, and does not report that.
const tracepoint = "block_rq_issue"

// record is what the program logs of a request.
type record struct {
	disk   Disk
	sector uint64
	length uint32
	tag    Tag
}

const recordSize = 24

// layout has the offsets of the fields that the program reads, in the running kernel.
type layout struct {
	queue, flags, tag, length, sector int16 // in struct request
	disk                              int16 // in struct request_queue
	sequence                          int16 // in struct gendisk
}

func kernelLayout(types *btf.Cache) (l layout, err error) {
	spec, err := types.Kernel()
	if err != nil {
		return l, fmt.Errorf("read the kernel's types: %w", err)
	}
	for _, field := range []struct {
		offset       *int16
		parent, name string
	}{
		{&l.queue, "request", "q"},
		{&l.flags, "request", "cmd_flags"},
		{&l.tag, "request", "tag"},
		{&l.length, "request", "__data_len"},
		{&l.sector, "request", "__sector"},
		{&l.disk, "request_queue", "disk"},
		{&l.sequence, "gendisk", "diskseq"},
	} {
		var parent *btf.Struct
		if err := spec.TypeByName(field.parent, &parent); err != nil {
			return l, fmt.Errorf("read the kernel's types: %w", err)
		}
		offset, found := offsetOf(parent.Members, field.name)
		if !found {
			return l, fmt.Errorf("the kernel's struct %s has no field %s: Linux 5.15 or later is needed",
				field.parent, field.name)
		}
		*field.offset = int16(offset.Bytes())
	}
	return l, nil
}

// offsetOf also looks into members that have no name.
func offsetOf(members []btf.Member, name string) (btf.Bits, bool) {
	for _, member := range members {
		if member.Name == name {
			return member.Offset, true
		}
		var inner []btf.Member
		switch composite := member.Type.(type) {
		case *btf.Struct:
			inner = composite.Members
		case *btf.Union:
			inner = composite.Members
		}
		if offset, found := offsetOf(inner, name); found && member.Name == "" {
			return member.Offset + offset, true
		}
	}
	return 0, false
}

// newProgram loads the program, which in C would be:
//
//	if (!(rq->cmd_flags & 1) || !rq->__data_len) return 0; // writes, zeroings and discards have odd numbers
//	struct record r = {rq->q->disk->diskseq, rq->__sector, rq->__data_len, rq->tag};
//	if (bpf_map_lookup_elem(&disks, &r.disk)) bpf_ringbuf_output(&ring, &r, sizeof r, BPF_RB_NO_WAKEUP);
func newProgram(disks, ring *ebpf.Map) (*ebpf.Program, error) {
	types := btf.NewCache() // decoding the kernel's types is most of the work, and the loader needs them too
	at, err := kernelLayout(types)
	if err != nil {
		return nil, err
	}
	const request, length, done, onStack = asm.R6, asm.R7, "done", -recordSize
	spec := &ebpf.ProgramSpec{
		Name: "satchel_writes", Type: ebpf.Tracing, AttachType: ebpf.AttachTraceRawTp, AttachTo: tracepoint,
		License: "Dual BSD/GPL", // the kernel lets only a GPL-compatible program read its structures
		Instructions: asm.Instructions{
			asm.LoadMem(request, asm.R1, 0, asm.DWord),
			asm.LoadMem(asm.R1, request, at.flags, asm.Word),
			asm.And.Imm(asm.R1, 1),
			asm.JEq.Imm(asm.R1, 0, done),
			asm.LoadMem(length, request, at.length, asm.Word),
			asm.JEq.Imm(length, 0, done),

			asm.LoadMem(asm.R1, request, at.queue, asm.DWord),
			asm.LoadMem(asm.R1, asm.R1, at.disk, asm.DWord),
			asm.JEq.Imm(asm.R1, 0, done),
			asm.LoadMem(asm.R1, asm.R1, at.sequence, asm.DWord),
			asm.StoreMem(asm.RFP, onStack, asm.R1, asm.DWord),
			asm.LoadMapPtr(asm.R1, disks.FD()),
			asm.Mov.Reg(asm.R2, asm.RFP),
			asm.Add.Imm(asm.R2, onStack),
			asm.FnMapLookupElem.Call(),
			asm.JEq.Imm(asm.R0, 0, done),

			asm.LoadMem(asm.R1, request, at.sector, asm.DWord),
			asm.StoreMem(asm.RFP, onStack+8, asm.R1, asm.DWord),
			asm.StoreMem(asm.RFP, onStack+16, length, asm.Word),
			asm.LoadMem(asm.R1, request, at.tag, asm.Word),
			asm.StoreMem(asm.RFP, onStack+20, asm.R1, asm.Word),
			asm.LoadMapPtr(asm.R1, ring.FD()),
			asm.Mov.Reg(asm.R2, asm.RFP),
			asm.Add.Imm(asm.R2, onStack),
			asm.Mov.Imm(asm.R3, recordSize),
			asm.Mov.Imm(asm.R4, unix.BPF_RB_NO_WAKEUP),
			asm.FnRingbufOutput.Call(),

			asm.Mov.Imm(asm.R0, 0).WithSymbol(done),
			asm.Return(),
		},
	}
	collection := &ebpf.CollectionSpec{Programs: map[string]*ebpf.ProgramSpec{spec.Name: spec}}
	loaded, err := ebpf.NewCollectionWithOptions(collection, ebpf.CollectionOptions{Cache: types})
	if err != nil {
		return nil, err
	}
	return loaded.DetachProgram(spec.Name), nil
}
