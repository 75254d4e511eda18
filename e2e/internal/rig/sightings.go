package rig

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// poll is how often a wait looks. Times come from the watch, not from this.
const poll = 100 * time.Millisecond

// sightings records when each address first showed in a Service's status.
type sightings struct {
	mu        sync.Mutex
	byService map[string][]sighting
}

// sighting stands for one balancer: each has one IPv4 address, an NLB too
// while its nodes are in one zone.
type sighting struct {
	address string
	at      time.Time
}

func (r *Rig) watchServices(ctx context.Context) error {
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	r.OnStop(stop)
	r.sightings = &sightings{byService: map[string][]sighting{}}
	informer := informers.NewSharedInformerFactory(r.Clientset, 0).Core().V1().Services().Informer()
	if _, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    r.sightings.record,
		UpdateFunc: func(_, object any) { r.sightings.record(object) },
	}); err != nil {
		return err
	}
	go informer.RunWithContext(life)
	cache.WaitForCacheSync(ctx.Done(), informer.HasSynced)
	return ctx.Err()
}

func (s *sightings) record(object any) {
	svc, now := object.(*corev1.Service), time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ingress := range svc.Status.LoadBalancer.Ingress {
		ip, _ := netip.ParseAddr(ingress.IP)
		if ip.Is4() && !slices.ContainsFunc(s.byService[svc.Name], func(o sighting) bool { return o.address == ingress.IP }) {
			s.byService[svc.Name] = append(s.byService[svc.Name], sighting{ingress.IP, now})
		}
	}
}

// completed returns when the last of the Services got its n'th address.
func (s *sightings) completed(services []Service, n int) (last time.Time, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, service := range services {
		seen := s.byService[service.Name]
		if len(seen) < n {
			return last, fmt.Errorf("the Service %s has %d of %d addresses", service.Name, len(seen), n)
		}
		if at := seen[n-1].at; at.After(last) {
			last = at
		}
	}
	return last, nil
}

// AwaitAddresses returns when the last of the Services got its n'th IPv4 address.
func (r *Rig) AwaitAddresses(ctx context.Context, services []Service, n int) (at time.Time, err error) {
	err = wait.Poll{Every: poll}.For(ctx, func() (err error) {
		at, err = r.sightings.completed(services, n)
		return err
	})
	return at, err
}
