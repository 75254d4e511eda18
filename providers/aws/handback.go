package aws

import (
	"context"
	"fmt"
	"strings"

	"github.com/spanlb/spanlb/providers"
)

// Disown restores the tags that finishAdoption removed. Without them, the AWS Load Balancer Controller would make a
// new balancer. The node rules stay, since the traffic needs them until that controller has written its own.
func (op *operation) Disown(ctx context.Context, serviceUID string) error {
	service := op.Spec.Owner.Namespace + "/" + op.Spec.Owner.Service
	// The legacy cloud provider finds its balancer by a name that is cut from the Service's UID.
	legacy := value(op.lb.LoadBalancerName) == fmt.Sprintf("a%.31s", strings.ReplaceAll(serviceUID, "-", ""))
	cluster, set := clusterName.Lookup(op.settings.Options)
	if !legacy && op.lb.classic != nil {
		return providers.NeedsUser(providers.ReasonUnsupportedSetting, "the legacy cloud provider finds a Classic "+
			"Load Balancer by a name made from the Service's UID, so it cannot take over %s", op.lb.id())
	}
	if !legacy && !set {
		return providers.NeedsUser(providers.ReasonInvalidAccount, "the AWS Load Balancer Controller finds a balancer "+
			"by its cluster: set the account's option %s to that controller's --cluster-name", clusterName.Key)
	}
	disown := func(id string, have *tags, resource string) error {
		want := tags{lbcCluster: cluster, lbcStack: service, lbcResource: resource}
		if legacy {
			want = tags{legacyService: service}
		}
		// Add first: the IAM policy lets spanlb tag only what is still its own.
		if err := op.retag(ctx, id, have, want, nil); err != nil {
			return err
		}
		own := func(key string) bool { return strings.HasPrefix(key, providers.TagPrefix) }
		return op.retag(ctx, id, have, nil, where(sortedKeys(*have), own))
	}

	if op.lb.classic == nil {
		if err := op.readListeners(ctx); err != nil {
			return err
		}
	}
	for _, l := range op.listeners() {
		if g := op.servingGroup(&l); g != nil {
			if err := disown(g.arn, &g.tags, service+":"+portText(l.port)); err != nil {
				return err
			}
		}
	}
	for _, g := range op.ownGroups {
		if err := disown(g.id, &g.tags, lbcManagedGroup); err != nil {
			return err
		}
	}
	return disown(op.lb.arn, &op.lb.tags, "LoadBalancer")
}
