package lab

import (
	"context"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	simaws "github.com/spanlb/spanlb/e2e/internal/sim/aws"
	simlinode "github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/aws"
	"github.com/spanlb/spanlb/providers/hetzner"
	"github.com/spanlb/spanlb/providers/linode"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

var (
	drivers     = map[string]providers.Provider{"aws": aws.New(), "hetzner": hetzner.New(), "linode": linode.New()}
	credentials = map[string][]byte{
		"token": []byte(simlinode.Token), "access-key-id": []byte(simaws.AccessKeyID), "secret-access-key": []byte(simaws.SecretAccessKey),
	}
)

// Collect deletes one of the orphans that the controller reports in a place, and
// tells before of it. It stands for `spanlb gc`, which would see every lab.
func (l *Lab) Collect(ctx context.Context, at Place, before func(id string)) error {
	var account v1alpha1.CloudAccount
	if err := l.Client.Get(ctx, client.ObjectKey{Name: l.member(at.Provider).Name}, &account); err != nil || account.Status.OrphanCount == 0 {
		return err
	}
	driver, err := drivers[at.Provider].Open(providers.Account{Endpoint: account.Spec.Endpoint, Options: account.Spec.Options, Credentials: credentials})
	if err != nil {
		return err
	}
	all, err := driver.List(ctx, providers.Query{Cluster: sandbox.ClusterID, Regions: []string{at.Region}})
	for _, b := range all {
		reported := slices.ContainsFunc(account.Status.Orphans, func(orphan string) bool { return strings.HasSuffix(orphan, "("+b.ID+")") })
		if reported && b.Owner.Service == at.Service && b.Owner.Region == at.Region {
			before(b.ID)
			// AWS frees a balancer's parts only some time after the balancer.
			return Await(ctx, func() error { return driver.Delete(ctx, providers.Spec{Owner: b.Owner, ID: b.ID, Since: time.Now()}) })
		}
	}
	return err
}
