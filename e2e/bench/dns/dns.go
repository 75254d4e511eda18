// Package dns measures spanlb's DNS server beside NSD, under dnsperf. It is a part of what `make bench` prints, and
// needs the same programs.
package dns

import (
	"context"

	full "github.com/spanlb/spanlb/e2e/bench/internal/dns"
)

// ChangeRate is the most records that change in a second.
const ChangeRate = full.ChangeRate

// Series is one server's runs.
type Series struct {
	// Rates are in queries a second.
	Rates []float64
	// Lost and Changes are summed over the runs.
	Lost, Changes int
}

// Result has spanlb twice: at rest, and while records change.
type Result struct{ NSD, Spanlb, Changing Series }

// Check says what Measure would lack.
func Check() error { return full.Check() }

// Measure serves that many names, with 3 A records each. The process must have a network namespace of its own.
func Measure(ctx context.Context, names, runs int) (r Result, _ error) {
	all, err := full.Measure(ctx, full.Options{Names: names}, runs)
	if err != nil {
		return r, err
	}
	for _, c := range all.Dnsperf {
		switch c.Name {
		case "spanlb":
			r.Spanlb = seriesOf(c.Runs...)
		case "NSD":
			r.NSD = seriesOf(c.Runs...)
		}
	}
	r.Changing = seriesOf(all.Changing)
	r.Changing.Changes = all.Changes
	return r, nil
}

func seriesOf(runs ...full.Run) (s Series) {
	for _, run := range runs {
		s.Rates, s.Lost = append(s.Rates, float64(run.Answers)/run.Length.Seconds()), s.Lost+run.Lost
	}
	return s
}
