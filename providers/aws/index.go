package aws

import (
	"context"
	"slices"
	"strings"
	"sync"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
)

// derived is a value that is computed from whole listings, once for each version of them. So a call for one balancer
// takes no longer in a region with thousands.
type derived[V any] struct {
	mu       sync.Mutex
	versions [2]int
	value    V
}

func (d *derived[V]) get(versions [2]int, compute func() V) V {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.versions != versions {
		d.versions, d.value = versions, compute()
	}
	return d.value
}

func (d *derived[V]) forget() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.versions = [2]int{-1, -1}
}

// ownership sorts the ARNs of the listed NLBs by their cached tags.
type ownership struct {
	byOwner map[providers.Owner][]string
	// unowned had no owner, or no cached tags. They may have gained either since.
	unowned []string
}

// taggedBalancers returns the listed NLBs that have the owner's tags. Of those with no known owner, it reads the tags
// that good does not accept.
func (op *operation) taggedBalancers(ctx context.Context, good func(tagEntry) bool) ([]string, error) {
	tagged, unowned := op.balancersByOwner(op.Spec.Owner)
	if len(unowned) == 0 {
		return tagged, nil
	}
	// After a restart no tags are known, and each call would read them all.
	unlock, err := op.Lock(ctx, "tags in "+op.name)
	if err != nil {
		return nil, err
	}
	defer unlock()
	current, err := op.tags.read(ctx, unowned, good)
	if slices.ContainsFunc(unowned, func(arn string) bool { return op.tags.cached(arn).owned() }) {
		op.ownership.forget()
	}
	return slices.Concat(tagged, where(unowned, func(arn string) bool { return op.hasOwnerKey(current[arn]) })), err
}

func (r *region) balancersByOwner(o providers.Owner) (tagged, unowned []string) {
	all := r.ownership.get([2]int{r.balancers.Version(), r.tags.version()}, func() ownership {
		balancers := r.networkBalancers()
		all := ownership{byOwner: make(map[providers.Owner][]string, len(balancers))}
		for _, arn := range each(balancers, balancerARN) {
			if e := r.tags.cached(arn); e.owned() {
				all.byOwner[e.owner] = append(all.byOwner[e.owner], arn)
			} else {
				all.unowned = append(all.unowned, arn)
			}
		}
		return all
	})
	return all.byOwner[o.Key()], all.unowned
}

func (r *region) networkBalancers() []elbtypes.LoadBalancer {
	return slices.DeleteFunc(r.balancers.All(), func(lb elbtypes.LoadBalancer) bool { return !isNetwork(lb) })
}

func (r *region) unattachedGroups() []elbtypes.TargetGroup {
	return r.looseGroups.get([2]int{r.balancers.Version(), r.targetGroups.Version()}, func() []elbtypes.TargetGroup {
		return where(r.targetGroups.All(), r.unattached)
	})
}

// fleet is what holds for all of the region's instances, and so need not be asked of each node.
type fleet struct{ spansVPCs, hasClusterTags bool }

func (r *region) fleet() fleet {
	return r.fleetFacts.get([2]int{r.instances.Version()}, func() (f fleet) {
		all := r.instances.All()
		for _, i := range all {
			f.spansVPCs, f.hasClusterTags = f.spansVPCs || i.vpc != all[0].vpc, f.hasClusterTags || i.cluster != ""
		}
		return f
	})
}

// nameStem returns a generated name without its hash. An owner's parts all have the same.
func nameStem(name string) string { return name[:strings.LastIndex(name, "-")+1] }
