//go:build e2e

package ui

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/demo"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// The size of the benchmark's fleet. Each Service has a Pod on every node.
const (
	services       = 1000
	namespaces     = 50
	nodesPerRegion = 10
	outages        = 20 // in each history
)

// nth names a Service of the benchmark's fleet. A higher number sorts later.
func nth(n int) client.ObjectKey {
	return client.ObjectKey{
		Namespace: fmt.Sprintf("team-%02d", n*namespaces/services), Name: fmt.Sprintf("service-%04d", n),
	}
}

// objects are all that the API server has of one Service.
type objects struct {
	Service   corev1.Service
	Slice     discoveryv1.EndpointSlice
	Balancers v1alpha1.RegionalBalancerList
	History   v1alpha1.ServiceHistory
}

// startLargeFleet lets the controller serve one Service in five clouds. It then stops the
// controller and copies that Service's objects, which is quicker than making 5,000 balancers.
func startLargeFleet(b *testing.B) *sandbox.Sandbox {
	var nodes []sandbox.Node
	var endpoints []discoveryv1.Endpoint
	regions := demo.Nodes()[1:]
	for _, region := range regions {
		for i := range nodesPerRegion {
			node := region
			node.Name = fmt.Sprint(region.Region, "-", i)
			endpoints = append(endpoints, build.Endpoint(len(nodes), node.Name, build.Ready))
			nodes = append(nodes, node)
		}
	}
	s := sandbox.ForTest(b, sandbox.Options{
		Nodes: nodes, NoPods: true, Clouds: quickAWS(),
		APIServerArgs: []string{"--service-node-port-range=20000-32767"},
	})
	ctx, key := b.Context(), nth(0)
	for n := 0; n < services; n += services / namespaces {
		must.OK(b, s.Client.Create(ctx, build.Namespace(nth(n).Namespace)))
	}
	svc := build.Service(key.Namespace, key.Name, build.Local, build.Ports(80, 443))
	must.OK(b, errors.Join(s.Client.Create(ctx, build.EndpointSlice(svc, endpoints...)), s.Client.Create(ctx, svc)))

	var first objects
	wait.Eventually(b, func() error {
		_, err := s.ReadyService(ctx, key.Namespace, key.Name)
		err = errors.Join(err, allHealthy(b, s, len(regions)), s.Client.Get(ctx, key, &first.Service),
			s.Client.Get(ctx, key, &first.Slice), s.Client.List(ctx, &first.Balancers),
			s.Client.Get(ctx, key, &first.History))
		recorded := 0
		for _, balancer := range first.History.Last.Balancers {
			if balancer.Answered {
				recorded++
			}
		}
		return errors.Join(err, wait.That(recorded == len(regions), "the history is at %+v", first.History.Last))
	})
	s.Controller.Stop()
	addOutages(&first.History)
	original, err := json.Marshal(first)
	must.OK(b, err)

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for n := 1; n < services; n++ {
		group.Go(func() error {
			var copied objects
			rename := strings.NewReplacer(key.Namespace, nth(n).Namespace, key.Name, nth(n).Name)
			if err := json.Unmarshal([]byte(rename.Replace(string(original))), &copied); err != nil {
				return err
			}
			return copied.create(ctx, s.Client)
		})
	}
	must.OK(b, group.Wait())
	return s
}

// addOutages moves a history into the past, and gives it an outage of a region every hour since.
func addOutages(history *v1alpha1.ServiceHistory) {
	hoursAgo := func(n int) time.Time { return time.Now().Add(-time.Duration(n) * time.Hour) }
	for i := range history.Entries {
		history.Entries[i].Time.Time = hoursAgo(outages + 1)
	}
	for n := outages; n > 0; n-- {
		b := history.Last.Balancers[n%len(history.Last.Balancers)]
		left := v1alpha1.HistoryEntry{Region: b.Region, Generation: b.Generation, Addresses: b.Addresses}
		back := left
		left.Time.Time, back.Time.Time = hoursAgo(n), hoursAgo(n).Add(5*time.Minute)
		left.Event, left.Answer, left.Reason = "Unhealthy", "left", "the cloud reports no healthy target"
		back.Event, back.Answer, back.Reason = "Healthy", "rejoined", "it has a healthy target"
		history.Entries = append(history.Entries, left, back)
	}
}

// create writes copied objects, and lets the API server assign ids and ports anew.
func (o *objects) create(ctx context.Context, c client.Client) error {
	create := func(object client.Object) error {
		object.SetResourceVersion("")
		object.SetUID("")
		return c.Create(ctx, object)
	}
	observe := func(conditions []metav1.Condition, object client.Object) {
		for i := range conditions {
			conditions[i].ObservedGeneration = object.GetGeneration()
		}
	}
	svc, status := &o.Service, *o.Service.Status.DeepCopy()
	svc.Spec.ClusterIP, svc.Spec.ClusterIPs, svc.Spec.HealthCheckNodePort = "", nil, 0
	for i := range svc.Spec.Ports {
		svc.Spec.Ports[i].NodePort = 0
	}
	if err := errors.Join(create(svc), create(&o.Slice), create(&o.History)); err != nil {
		return err
	}
	svc.Status = status
	observe(status.Conditions, svc)
	for _, b := range o.Balancers.Items {
		b.OwnerReferences[0].UID = svc.UID
		b.Spec.Settings.HealthCheckNodePort = svc.Spec.HealthCheckNodePort
		for i, port := range svc.Spec.Ports {
			b.Spec.Settings.Ports[i].NodePort = port.NodePort
		}
		status := *b.Status.DeepCopy()
		if err := create(&b); err != nil {
			return err
		}
		b.Status = status
		observe(status.Conditions, &b)
		if err := c.Status().Update(ctx, &b); err != nil {
			return err
		}
	}
	return c.Status().Update(ctx, svc)
}
