package serviceloop

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// ingress adds the addresses for the Service's status to all, by region, and IPv4 first within each.
func (r *reconciliation) ingress(all []corev1.LoadBalancerIngress) []corev1.LoadBalancerIngress {
	add := func(entry corev1.LoadBalancerIngress) {
		same := func(e corev1.LoadBalancerIngress) bool { return e.IP == entry.IP && e.Hostname == entry.Hostname }
		if !slices.ContainsFunc(all, same) {
			all = append(all, entry)
		}
	}
	for _, b := range r.Balancers {
		rb := b.Existing
		name := r.statusHostname(rb)
		if name != "" && rb.Status.Phase.InDNS() {
			add(corev1.LoadBalancerIngress{Hostname: name})
		}
		if name == "" && rb.Status.Phase.InDNS() || r.needsListing(rb) {
			for _, a := range rb.Status.Addresses {
				add(corev1.LoadBalancerIngress{IP: a.IP, IPMode: &a.Mode})
			}
		}
	}
	return all
}

func (r *reconciliation) passthrough(rb *v1alpha1.RegionalBalancer) bool {
	return r.View.Catalog.Clouds[rb.Spec.Provider].Passthrough
}

// needsListing reports whether a balancer may get traffic that kube-proxy takes only for an address in the status. That
// begins before it is published, and lasts while it drains.
func (r *reconciliation) needsListing(rb *v1alpha1.RegionalBalancer) bool {
	return r.passthrough(rb) && rb.Status.Phase != v1alpha1.Deleting && !rb.Spec.Closed && !rb.Status.Closed
}

// listed reports whether the Service's status has all of a balancer's addresses.
func (r *reconciliation) listed(rb *v1alpha1.RegionalBalancer) bool {
	missing := func(a v1alpha1.Address) bool {
		same := func(e corev1.LoadBalancerIngress) bool { return e.IP == a.IP }
		return !slices.ContainsFunc(r.svc.Status.LoadBalancer.Ingress, same)
	}
	return len(rb.Status.Addresses) > 0 && !slices.ContainsFunc(rb.Status.Addresses, missing)
}

// statusHostname returns the hostname to show in the Service's status in place of a
// balancer's addresses, or "" to show the addresses.
func (r *reconciliation) statusHostname(rb *v1alpha1.RegionalBalancer) string {
	if r.settings.HostnameOnly && r.settings.Hostname != "" {
		return r.settings.Hostname
	}
	cloud, known := r.View.Catalog.Clouds[rb.Spec.Provider]
	if !known {
		return ""
	}
	if reading := cloud.Reading(rb.Spec.Settings); reading.HostnameOnly {
		return cmp.Or(reading.StatusHostname, rb.Status.Hostname)
	}
	return ""
}
