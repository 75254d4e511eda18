// Package fleet calls a driver for many balancers as the balancer loop does, with no API server and no socket.
package fleet

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	cluster = "c1"
	// workers and listingAge are the balancer loop's, for one region.
	workers    = 16
	listingAge = time.Second
)

// Fleet is the balancers of one account.
type Fleet struct {
	Driver providers.Driver
	Specs  []*providers.Spec
}

// New describes Local Services with two ports, each with Pods on so many of the nodes. Those must be sorted by name.
func New(driver providers.Driver, services, pods int, nodes []*regions.Node) *Fleet {
	f := &Fleet{Driver: driver}
	for i := range int32(services) {
		first := int(i) * pods % (len(nodes) - pods + 1)
		f.Specs = append(f.Specs, &providers.Spec{
			Owner: providers.Owner{
				Cluster: cluster, Namespace: "shop", Service: fmt.Sprint("web-", i), Region: nodes[0].Region.Name,
				Generation: 1, Install: "install-1",
			},
			Policy: corev1.ServiceExternalTrafficPolicyLocal, HealthCheckNodePort: 20000 + 3*i,
			Ports: []v1alpha1.Port{
				{Protocol: corev1.ProtocolTCP, Port: 80, NodePort: 20001 + 3*i},
				{Protocol: corev1.ProtocolTCP, Port: 443, NodePort: 20002 + 3*i},
			},
			Families: []corev1.IPFamily{corev1.IPv4Protocol},
			Targets:  slices.Clone(nodes[first : first+pods]), Standby: nodes,
		})
	}
	return f
}

// Change takes new or changed specs to the cloud, and returns once all their targets are healthy.
func (f *Fleet) Change(ctx context.Context, specs ...*providers.Spec) error {
	return f.each(ctx, specs, func(ctx context.Context, spec *providers.Spec) (again time.Duration, _ error) {
		spec.Since, spec.Routine = time.Now().Add(-listingAge), false
		out, again, err := f.ensure(ctx, spec)
		if again == 0 && (out.HealthUnknown || out.Healthy < len(spec.Targets)) {
			again = time.Second
		}
		spec.Published = spec.Published || again == 0
		return again, err
	})
}

// Resync lists the account, and then calls the driver for every balancer. It gives each outcome to seen, if that is
// not nil. Those calls may overlap.
func (f *Fleet) Resync(ctx context.Context, seen func(*providers.Spec, providers.Outcome)) error {
	q := providers.Query{
		Cluster: cluster, Regions: []string{f.Specs[0].Owner.Region}, Since: time.Now().Add(-listingAge),
	}
	if _, err := f.Driver.List(ctx, q); err != nil {
		return err
	}
	return f.each(ctx, f.Specs, func(ctx context.Context, spec *providers.Spec) (time.Duration, error) {
		spec.Since, spec.Routine = q.Since, true
		out, again, err := f.ensure(ctx, spec)
		if again == 0 && seen != nil {
			seen(spec, out)
		}
		return again, err
	})
}

// ensure turns an error that only asks for patience into a wait.
func (f *Fleet) ensure(ctx context.Context, spec *providers.Spec) (providers.Outcome, time.Duration, error) {
	out, err := f.Driver.Ensure(ctx, *spec)
	spec.ID = cmp.Or(out.ID, spec.ID)
	if e := providers.AsError(err); e != nil && (e.Kind == providers.KindWorking || e.Kind == providers.KindThrottled) {
		return out, max(e.After, 20*time.Millisecond), nil
	}
	return out, 0, err
}

// each repeats step for every spec until it asks for no more. A balancer that waits holds no worker.
func (f *Fleet) each(
	ctx context.Context, specs []*providers.Spec, step func(context.Context, *providers.Spec) (time.Duration, error),
) error {
	group, ctx := errgroup.WithContext(ctx)
	busy := make(chan struct{}, workers)
	for _, spec := range specs {
		busy <- struct{}{}
		group.Go(func() error {
			for {
				again, err := step(ctx, spec)
				if <-busy; err != nil {
					return fmt.Errorf("%s: %w", spec.Owner.Service, err)
				} else if again == 0 {
					return nil
				}
				if err := wait.Sleep(ctx, again); err != nil {
					return err
				}
				busy <- struct{}{}
			}
		})
	}
	return group.Wait()
}

// InProcess is a transport that reaches a simulator without a socket, so that a test can fake the time.
type InProcess struct{ http.Handler }

// RoundTrip implements [http.RoundTripper].
func (p InProcess) RoundTrip(req *http.Request) (*http.Response, error) {
	reply := httptest.NewRecorder()
	req = req.Clone(req.Context())
	req.Body = cmp.Or(req.Body, io.ReadCloser(http.NoBody))
	p.ServeHTTP(reply, req)
	return reply.Result(), nil
}
