package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spanlb/spanlb/e2e/bench/internal/rolling"
)

func (t *caseRun) rolling(ctx context.Context) ([]row, error) {
	r, err := t.start(ctx, "rolling", rolling.Options())
	if err != nil {
		return nil, err
	}
	defer r.Stop()
	result, err := rolling.Measure(ctx, r, paced)
	if err != nil {
		return nil, err
	}
	t.logf("%s", result.Cost)
	t.logf("each move took %v", result.Moves)
	queries := func(what string, q *rolling.Queries) row {
		return row{
			what:   "Rolling restart: " + what,
			spanlb: fmt.Sprintf("%d lost and %d wrong of %d", q.Lost.Load(), q.Wrong.Load(), q.Sent.Load()),
			target: "0 and 0", met: q.Lost.Load()+q.Wrong.Load() == 0,
		}
	}
	longest := slices.Max(result.Moves)
	return []row{
		queries("queries from new ports", &result.NewFlows),
		queries("queries in lasting UDP flows", &result.LastingFlows),
		{
			what: fmt.Sprintf("Rolling restart, Linode's limits raised: %d moves over %d changes of leader",
				len(result.Moves), result.Handovers),
			spanlb: fmt.Sprintf("median %s, longest %s", seconds(median(result.Moves)), seconds(longest)),
			target: "3 s", met: longest < 3*time.Second,
		},
	}, nil
}
