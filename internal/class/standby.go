package class

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/satchel-csi/satchel/internal/volume"
)

const day = 24 * time.Hour

// durationRange is what a parameter that is a duration allows.
type durationRange struct {
	least, usual, most time.Duration
}

func setStandby(spec *volume.Spec, value string) error { return setSwitch(&spec.Standby.Wanted, value) }

func setStandbyInterval(spec *volume.Spec, value string) error {
	allowed := durationRange{least: 100 * time.Millisecond, usual: volume.DefaultStandbyInterval, most: time.Hour}
	return allowed.set(&spec.Standby.Interval, value)
}

func setMaxLoss(spec *volume.Spec, value string) error {
	allowed := durationRange{least: time.Second, usual: volume.DefaultMaxLoss, most: 7 * day}
	return allowed.set(&spec.Standby.MaxLoss, value)
}

func setOnNodeLoss(spec *volume.Spec, value string) error {
	return setChoice(&spec.OnNodeLoss, value, volume.Wait, volume.Recreate, volume.Failover, volume.Restore)
}

// standbyMistakes returns what is wrong with options that are each valid alone.
func standbyMistakes(spec volume.Spec) []string {
	switch policy := spec.Standby; {
	case spec.OnNodeLoss == volume.Failover && !policy.Wanted:
		return []string{`onNodeLoss "failover" needs a standby to fail over to: ` +
			`set standby to "true", or onNodeLoss to "wait"`}
	case policy.Wanted && policy.MostLoss() <= policy.Every():
		return []string{fmt.Sprintf(
			"a standby that is updated every %s cannot stay within a maxLoss of %s: raise maxLoss, or lower standbyInterval",
			volume.Span(policy.Every()), volume.Span(policy.MostLoss()))}
	}
	return nil
}

// set stores the default as zero, so that a class which spells it out equals one which does not.
func (r durationRange) set(field *time.Duration, value string) error {
	duration, err := ParseDuration(value)
	if err != nil || duration < r.least || duration > r.most {
		return fmt.Errorf("use a duration with its unit, from %s to %s, such as %s",
			volume.Span(r.least), volume.Span(r.most), volume.Span(r.usual))
	}
	if *field = duration; duration == r.usual {
		*field = 0
	}
	return nil
}

// ParseDuration reads every duration that Go does, such as "1m30s" and "0", and also "1.5 minutes" and "2d".
func ParseDuration(text string) (time.Duration, error) {
	if duration, err := time.ParseDuration(text); err == nil || fold(text) == "" {
		return duration.Round(time.Millisecond), err
	}
	term := regexp.MustCompile(`^(\d{0,9}\.?\d{1,9})\s*([a-z]+)\s*`)
	var total float64
	for rest := fold(text); rest != ""; {
		match := term.FindStringSubmatch(rest)
		if match == nil || unitOf(match[2]) == 0 {
			return 0, errors.New("not a duration")
		}
		count, err := strconv.ParseFloat(match[1], 64)
		if total += count * float64(unitOf(match[2])); err != nil || total > float64(365*day) {
			return 0, errors.New("too long")
		}
		rest = rest[len(match[0]):]
	}
	return time.Duration(total).Round(time.Millisecond), nil
}

func unitOf(word string) time.Duration {
	if word == "ms" {
		return time.Millisecond
	}
	if len(word) > 2 {
		word = strings.TrimSuffix(word, "s")
	}
	return map[string]time.Duration{
		"msec": time.Millisecond, "millisecond": time.Millisecond,
		"s": time.Second, "sec": time.Second, "second": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hour": time.Hour,
		"d": day, "day": day,
	}[word]
}
