package random

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/lab"
)

// asksPerStatus is how many DNS queries there are for each read of a Service's status, which costs far more.
const asksPerStatus = 3

// allowUnlisted lets the Service's status drop a GCP address that clients still hold.
func (w *monitor) allowUnlisted(name string) { w.locked(func() { w.services[name].mayUnlist = true }) }

// checkListed reads the Service's status while clients may hold a GCP address of its, since kube-proxy takes that
// address's packets only while the status lists it. The read counts only if it ends within the answer's TTL.
func (w *monitor) checkListed(ctx context.Context, name string) {
	var s *watched
	if w.locked(func() { s = w.services[name] }); s == nil {
		return
	}
	// Only this goroutine uses s.vips.
	expired := func(_ string, asked time.Time) bool { return time.Since(asked) >= lab.TTL }
	svc := build.ServiceRef(w.lab.Name, name)
	if maps.DeleteFunc(s.vips, expired); len(s.vips) == 0 ||
		w.lab.Client.Get(ctx, client.ObjectKeyFromObject(svc), svc) != nil {
		return
	}
	maps.DeleteFunc(s.vips, expired)
	w.mu.Lock()
	defer w.mu.Unlock()
	if s != w.services[name] || s.mayUnlist {
		return
	}
	for address, asked := range s.vips {
		if !slices.ContainsFunc(svc.Status.LoadBalancer.Ingress, func(e corev1.LoadBalancerIngress) bool {
			return e.IP == address && e.IPMode != nil && *e.IPMode == corev1.LoadBalancerIPModeVIP
		}) {
			w.lab.Journal.Violate("a GCP address is not in the status within a TTL of an answer: %s of %s",
				address, name)
		} else if asked.Before(s.asked) {
			w.counters.add(countListed, 1)
		}
	}
}
