package main

import (
	"context"
	"fmt"

	"github.com/spanlb/spanlb/e2e/bench/dns"
)

func (t *caseRun) dns(ctx context.Context) ([]row, error) {
	r, err := dns.Measure(ctx, t.names, t.runs)
	if err != nil {
		return nil, err
	}
	t.logf("NSD %.0f; spanlb %.0f; while records change %.0f", r.NSD.Rates, r.Spanlb.Rates, r.Changing.Rates)
	what, nsd := fmt.Sprintf("DNS, %d names", t.names), median(r.NSD.Rates)
	figure := func(s dns.Series) string {
		return fmt.Sprintf("%.0f queries/s, %.2f × NSD's %.0f; %d lost",
			median(s.Rates), median(s.Rates)/nsd, nsd, s.Lost)
	}
	return []row{
		{what: what, spanlb: figure(r.Spanlb), target: "0.5 ×", met: median(r.Spanlb.Rates) >= nsd/2},
		{
			what: fmt.Sprintf("The same, during %d record changes", r.Changing.Changes), spanlb: figure(r.Changing),
			target: "0 lost", met: r.Changing.Lost == 0,
		},
	}, nil
}
