package gcp

import (
	"slices"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/sharing"
	"github.com/spanlb/spanlb/providers/internal/targets"
)

const (
	// largeAccount is the number of balancers above which a change makes no listings of its own. They would be seven
	// or more, each with every balancer's parts.
	largeAccount = 100
	// listingsLast is how old the listings may then be. With the default --resync they are never as old.
	listingsLast = 2 * time.Minute
)

// listedSince returns the earliest time at which the balancer and its parts may have been read.
//
// The caches hold the driver's own writes, so an older listing lacks only what others have done since, which the next
// resync finds. A write still reads its resource and the owner's tags first.
func (op *operation) listedSince() time.Time {
	spec, old := op.Spec, time.Now().Add(-listingsLast)
	// These calls act on what else there is: who uses a part or an address, and whether a firewall rule is in force.
	needsAll := !op.Serving() || len(spec.Adopt)+len(spec.Reserved) > 0 ||
		slices.ContainsFunc(sharing.Members(spec), func(m providers.Spec) bool { return m.KeepClosed })
	if needsAll || spec.Routine || op.Balancers() <= largeAccount || spec.Since.Before(old) {
		return spec.Since
	}
	return old
}

// needsNewInstances reports whether the choice of targets must be made again from a new listing, since a VM may have
// been made or deleted after the last. In a large account, VMs that their nodes name are attached without one. GCP
// refuses those that are gone.
func (op *operation) needsNewInstances() bool {
	if op.since.Equal(op.Spec.Since) || len(op.Memory.failed) > 0 {
		return len(op.choice.Add)+len(op.choice.Remove)+len(op.choice.Warnings) > 0
	}
	return len(op.choice.Warnings) > 0 || slices.ContainsFunc(op.choice.Add, func(t targets.Target[string]) bool {
		names, _ := op.namesOf(t.Node)
		return !slices.Equal(names, []string{t.Key})
	})
}
