package orchestrator

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spanlb/spanlb/orchestrator/internal/command/orphans"
	"github.com/spanlb/spanlb/orchestrator/internal/command/render"
)

// GCOptions say what GC may do. The zero value only lists.
type GCOptions struct {
	// Service, if set, narrows it to one Service's balancers.
	Service string
	Delete  bool
	// Confirmed skips the question before deleting.
	Confirmed        bool
	IncludePreserved bool
}

// GC prints this install's balancers whose Service is gone and, if asked to, deletes them.
// It fails if an account could not be searched.
func (c Commands) GC(ctx context.Context, o GCOptions) error {
	catalog, err := c.Config.catalog()
	if err != nil {
		return err
	}
	access, err := c.access()
	if err != nil {
		return err
	}
	collector := orphans.Collector{
		Access: access, Catalog: catalog, Namespace: c.scope(), Service: o.Service,
		IncludePreserved: o.IncludePreserved,
	}
	report, err := collector.Find(ctx)
	if err != nil {
		return err
	}
	if !o.Delete || report.ToDelete() == 0 {
		return cmp.Or(render.Write(c.Out, report, c.JSON), report.Incomplete())
	}

	// With JSON, Out gets a single document at the end, so progress goes to Err.
	progress := c.Out
	if c.JSON {
		progress = c.Err
	}
	if err := render.Write(progress, report, false); err != nil {
		return err
	}
	if !o.Confirmed && !c.confirm(report.ToDelete()) {
		return errors.New("not confirmed, so nothing was deleted; a script can give --yes")
	}
	err = collector.Delete(ctx, report, func(b *orphans.Finding) { fmt.Fprintln(progress, b.Result()) })
	if c.JSON {
		err = cmp.Or(render.Write(c.Out, report, true), err)
	}
	return cmp.Or(err, report.Incomplete())
}

func (c Commands) confirm(balancers int) bool {
	const longestAnswer = 100
	fmt.Fprintf(c.Err, "Delete %s? Their addresses will be lost. [y/N] ", render.Count(balancers, "balancer"))
	answer, err := bufio.NewReader(io.LimitReader(c.In, longestAnswer)).ReadString('\n')
	if err != nil {
		fmt.Fprintln(c.Err)
	}
	answer = strings.ToLower(strings.TrimSpace(answer))
	return (err == nil || errors.Is(err, io.EOF)) && (answer == "y" || answer == "yes")
}
