package lab

import (
	"context"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/aws"
	"github.com/spanlb/spanlb/providers/hetzner"
	"github.com/spanlb/spanlb/providers/linode"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

var drivers = map[string]providers.Provider{"aws": aws.New(), "hetzner": hetzner.New(), "linode": linode.New()}

// DeleteOrphan deletes one of the orphans that the controller reports in a place, and first calls
// before with its id. It replaces `spanlb gc`, which would see every lab.
func (l *Lab) DeleteOrphan(ctx context.Context, at Place, before func(id string)) error {
	var account v1alpha1.CloudAccount
	err := l.Client.Get(ctx, client.ObjectKey{Name: l.ClusterScoped(at.Provider).Name}, &account)
	if err != nil || account.Status.OrphanCount == 0 {
		return err
	}
	driver, err := drivers[at.Provider].Open(providers.Account{
		Endpoint: account.Spec.Endpoint, Options: account.Spec.Options, Credentials: l.Credentials(at.Provider),
	})
	if err != nil {
		return err
	}
	all, err := driver.List(ctx, providers.Query{Cluster: sandbox.ClusterID, Regions: []string{at.Region}})
	for _, b := range all {
		reported := slices.ContainsFunc(account.Status.Orphans, func(orphan string) bool {
			return strings.HasSuffix(orphan, "("+b.ID+")")
		})
		if reported && b.Owner.Service == at.Service && b.Owner.Region == at.Region {
			before(b.ID)
			// AWS lets target groups and security groups be deleted only some time after their balancer.
			return Convergence.For(ctx, func() error {
				err := driver.Delete(ctx, providers.Spec{Owner: b.Owner, ID: b.ID, Since: time.Now()})
				if err != nil && providers.AsError(err).Reason == providers.ReasonReplaced {
					return nil // As in gc: this balancer is gone, and its parts now belong to a new one.
				}
				return err
			})
		}
	}
	return err
}
