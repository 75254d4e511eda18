package aws

import (
	"cmp"
	"context"
	"slices"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// legacyGroupPrefix and the balancer's name make the name of the security group that the legacy cloud provider creates.
const legacyGroupPrefix = "k8s-elb-"

// checkClassicAdoptable refuses an adoption that would change what the Pods receive, or who gets in.
func (op *operation) checkClassicAdoptable(ctx context.Context, b *balancer) error {
	if len(op.Spec.Reserved) > 0 {
		return onlyOnNLB("the reserved address " + op.Spec.Reserved[0].Prefix.Addr().String())
	}
	if err := op.syncInstances(ctx); err != nil {
		return err
	}
	cluster, keys := cmp.Or(clusterName.Get(op.settings.Options), op.nodesCluster()), b.tags.clusterKeys()
	if cluster != "" && len(keys) > 0 && !slices.Contains(keys, clusterTagPrefix+cluster) {
		return providers.NeedsUser(providers.ReasonNotOwned,
			"balancer %s is another cluster's, by its tag %s: remove that tag if it no longer holds", b.id(), keys[0])
	}
	for _, want := range op.plan.classic.listeners {
		switch have, exists := b.classic.listeners[want.port]; {
		case !exists:
		case have.protocol != want.protocol || have.nodeProtocol != want.nodeProtocol:
			return engine.AdoptionFailed("balancer %s has the listener %s, and the Service asks for %s: make them "+
				"agree with %s, %s and %s", b.id(), have, want, certificates.Key, tlsPorts.Key, classicBackend.Key)
		case len(b.classic.nodePolicies[have.nodePort]) > 0 != op.wantsProxy(want):
			return engine.AdoptionFailed("balancer %s and the Service differ in the PROXY header of port %d: make "+
				"them agree with %s", b.id(), want.port, proxyAll.Key)
		case !op.restrictsAccess() && !op.openToAll(b, want.port):
			return engine.AdoptionFailed("adopting balancer %s would open its port %d to all: set "+
				"loadBalancerSourceRanges, or keep its security groups with %s", b.id(), want.port, userGroups.Key)
		}
	}
	return nil
}

func (op *operation) openToAll(b *balancer, port int32) bool {
	return slices.ContainsFunc(b.SecurityGroups, func(id string) bool {
		e, _ := op.securityGroups.Get(id)
		return slices.ContainsFunc(sortedRules(e.Value.rules), func(r rule) bool {
			return r.source == "0.0.0.0/0" &&
				(r.protocol == allProtocols || r.protocol == "tcp" && r.from <= port && port <= r.to)
		})
	})
}

// isLegacyGroup reports whether the legacy cloud provider made a security group for this balancer. One that an
// annotation names is the user's, whoever made it.
func (op *operation) isLegacyGroup(g securityGroup) bool {
	named := slices.Concat(userGroups.Get(op.Spec.Options), extraGroups.Get(op.Spec.Options))
	return op.lb.classic != nil && g.name == legacyGroupPrefix+op.lb.id() &&
		!slices.ContainsFunc(named, func(name string) bool { return slices.Contains(g.keys(), "name:"+name) })
}
