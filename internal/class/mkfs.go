package class

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/satchel-csi/satchel/internal/volume"
)

// mkfsFlag is a flag that a class may pass. A value is a list of items, and each must match.
type mkfsFlag struct {
	item string
	help string
}

// mkfsFlags lists what is allowed rather than what is not. A flag can read a
// host's files, set another size or block size, discard a thick image, drop the
// journal, or turn on a feature that stops growth or that another node cannot mount.
func mkfsFlags(format volume.Format) map[string]mkfsFlag {
	const size, uuid = `\d+[kKmMgG]?`, `[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}`
	if format == volume.XFS {
		return map[string]mkfsFlag{
			"-L": {`\w[\w.-]{0,11}`, "a label of up to 12 characters"},
			"-d": {
				`(agcount|agsize|su|sw|sunit|swidth|extszinherit|cowextsize)=` + size + `|noalign`,
				"agcount=, agsize=, su=, sw=, sunit=, swidth=, extszinherit=, cowextsize= or noalign",
			},
			"-i": {`size=(512|1024|2048|[12][kK])|maxpct=(\d\d?|100)`, "size= of 512, 1024 or 2048, or maxpct= up to 100"},
			"-l": {`(size|su|sunit)=` + size, "size=, su= or sunit="},
			"-m": {`reflink=[01]|uuid=` + uuid, "reflink=0, reflink=1 or uuid="},
			"-n": {`size=` + size, "size="},
		}
	}
	usageTypes := slices.Sorted(maps.Keys(ext4UsageTypes()))
	return map[string]mkfsFlag{
		"-E": {`(stride|stripe[-_]width)=\d+`, "stride= or stripe_width="},
		"-G": {`1|2|4|8|16|32|64|128|256|512|1024|2048|4096`, "a power of 2 up to 4096"},
		"-I": {`256|512|1024|2048`, "256, 512, 1024 or 2048"},
		"-J": {`size=([4-9]|[1-9]\d{1,3}|[1-3]\d{4}|40000)`, "size= in MiB, from 4 to 40000"},
		"-L": {`\w[\w.-]{0,15}`, "a label of up to 16 characters"},
		"-N": {`\d+`, "a number of inodes"},
		"-O": {`large_dir|ea_inode|inline_data`, "large_dir, ea_inode or inline_data"},
		"-T": {strings.Join(usageTypes, "|"), "one of " + strings.Join(usageTypes, ", ")},
		"-U": {uuid + `|random|time`, "a UUID, random or time"},
		"-i": {size, "a number of bytes per inode"},
		"-m": {`([0-4]?\d(\.\d+)?)|50`, "a percentage up to 50"},
	}
}

// setMkfsOptions stores flag and item in turn. A block volume has no use for
// them, and may come from the same class as a filesystem.
func setMkfsOptions(spec *volume.Spec, value string) error {
	const maxLength = 512
	if len(value) > maxLength {
		return fmt.Errorf("use at most %d characters", maxLength)
	}
	if spec.Format == volume.Block {
		return nil
	}
	allowed := mkfsFlags(spec.Format)
	var usage, checked []string
	for words := strings.Fields(value); len(words) > 0; words = words[1:] {
		word := words[0]
		if letters, isFlag := strings.CutPrefix(word, "-"); isFlag && letters != "" {
			// Switches may be joined, to each other and to one further flag: -qF, -Fm1.
			if word = "-" + strings.TrimLeft(letters, idleSwitches(spec.Format)); word == "-" {
				continue
			}
		}
		flag, items := word[:min(2, len(word))], word[min(2, len(word)):]
		if items == "" && len(words) > 1 {
			words = words[1:]
			items = words[0]
		}
		for item := range strings.SplitSeq(items, ",") {
			switch rule, known := allowed[flag]; {
			case flag == "-O" && item == "fast_commit" && spec.Format == volume.Ext4:
				return errors.New("-O fast_commit is not allowed: it can lose synced writes in a power cut or a snapshot")
			case alreadySo(spec.Format, flag, item):
			case !known:
				return fmt.Errorf("%q could break a promise of Satchel's, or is no flag: for %s use %s",
					flag, spec.Format, strings.Join(slices.Sorted(maps.Keys(allowed)), ", "))
			case !regexp.MustCompile(`^(` + rule.item + `)$`).MatchString(item), item != items && isScalar(spec.Format, flag):
				return fmt.Errorf("%s %.32q is not allowed: it takes %s", flag, items, rule.help)
			case flag == "-T":
				usage = []string{"-i", ext4UsageTypes()[item]}
			default:
				checked = append(checked, flag, item)
			}
		}
	}
	// The last -i wins, and mkfs ranks one that is spelled out above a usage type.
	spec.MkfsOptions = strings.Join(append(usage, checked...), " ")
	return nil
}

// isScalar reports whether a flag takes one value, so that "-m 1,5" is not read as two.
func isScalar(format volume.Format, flag string) bool {
	return flag == "-L" || (format == volume.Ext4 && flag != "-E" && flag != "-O" && flag != "-T")
}
