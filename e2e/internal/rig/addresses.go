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

// poll is the interval of the waits. It does not affect the measured times, which come from the watch.
const poll = 100 * time.Millisecond

// addressLog records when each address first appeared in a Service's status.
type addressLog struct {
	mu        sync.Mutex
	byService map[string][]addressSeen
}

// addressSeen stands for one balancer, since each has one IPv4 address. That holds for an NLB while
// its nodes are in one zone.
type addressSeen struct {
	address string
	at      time.Time
}

func (r *Rig) watchServices(ctx context.Context) error {
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	r.OnStop(stop)
	r.addressLog = &addressLog{byService: map[string][]addressSeen{}}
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
		if ip.Is4() &&
			!slices.ContainsFunc(s.byService[svc.Name], func(o addressSeen) bool { return o.address == ingress.IP }) {
			s.byService[svc.Name] = append(s.byService[svc.Name], addressSeen{ingress.IP, now})
		}
	}
}

// completed returns the time at which the last of the Services got its nth address.
func (s *addressLog) completed(services []Service, n int) (last time.Time, err error) {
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

// AwaitAddresses waits until each Service has n IPv4 addresses, and returns the time at which the
// last one got there.
func (r *Rig) AwaitAddresses(ctx context.Context, services []Service, n int) (at time.Time, err error) {
	err = wait.Poll{Every: poll}.For(ctx, func() (err error) {
		at, err = r.addressLog.completed(services, n)
		return err
	})
	return at, err
}
