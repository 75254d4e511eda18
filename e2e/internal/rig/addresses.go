package rig

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// poll is the interval of the waits. It does not affect the measured times, which come from the watch.
const poll = 100 * time.Millisecond

// addressLog records when each balancer first had an address in its Service's status.
type addressLog struct {
	aws *aws.Cloud

	mu        sync.Mutex
	known     map[serviceAddress]bool
	byService map[string][]balancerSeen
}

type serviceAddress struct {
	service string
	address netip.Addr
}

type balancerSeen struct {
	// id is the balancer's one IPv4 address, or its id in AWS, where it has an address in each zone.
	id string
	at time.Time
}

func (r *Rig) watchServices(ctx context.Context) error {
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	r.OnStop(stop)
	r.addressLog = &addressLog{aws: r.AWS, known: map[serviceAddress]bool{}, byService: map[string][]balancerSeen{}}
	informer := informers.NewSharedInformerFactory(r.Clientset, 0).Core().V1().Services().Informer()
	if _, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    r.addressLog.record,
		UpdateFunc: func(_, object any) { r.addressLog.record(object) },
	}); err != nil {
		return err
	}
	go informer.RunWithContext(life)
	cache.WaitForCacheSync(ctx.Done(), informer.HasSynced)
	return ctx.Err()
}

func (s *addressLog) record(object any) {
	svc, now := object.(*corev1.Service), time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ingress := range svc.Status.LoadBalancer.Ingress {
		ip, _ := netip.ParseAddr(ingress.IP)
		if !ip.Is4() || s.known[serviceAddress{svc.Name, ip}] {
			continue
		}
		s.known[serviceAddress{svc.Name, ip}] = true
		id, seen := cmp.Or(s.aws.BalancerAt(ip), ingress.IP), s.byService[svc.Name]
		if !slices.ContainsFunc(seen, func(b balancerSeen) bool { return b.id == id }) {
			s.byService[svc.Name] = append(seen, balancerSeen{id, now})
		}
	}
}

// completed returns the time at which the last of the Services got its nth balancer.
func (s *addressLog) completed(services []Service, n int) (last time.Time, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, service := range services {
		seen := s.byService[service.Name]
		if len(seen) < n {
			return last, fmt.Errorf("the Service %s has %d of %d balancers", service.Name, len(seen), n)
		}
		if at := seen[n-1].at; at.After(last) {
			last = at
		}
	}
	return last, nil
}

// Published returns how many balancers the Services have had in their status.
func (r *Rig) Published() (n int) {
	r.addressLog.mu.Lock()
	defer r.addressLog.mu.Unlock()
	for _, seen := range r.addressLog.byService {
		n += len(seen)
	}
	return n
}

// AwaitAddresses waits until each Service has the addresses of n balancers, and returns the time at which
// the last one got there.
func (r *Rig) AwaitAddresses(ctx context.Context, services []Service, n int) (at time.Time, err error) {
	err = wait.Poll{Every: poll}.For(ctx, func() (err error) {
		at, err = r.addressLog.completed(services, n)
		return err
	})
	return at, err
}
