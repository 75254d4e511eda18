package kubeproxy

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/spanlb/spanlb/e2e/internal/kubelet"
	"github.com/spanlb/spanlb/e2e/internal/sim"
)

const (
	healthzPort = 10256

	byFrontend = "frontend"
	byService  = "service"
)

// frontendsOf returns a Service's nodePorts, and the addresses that its status lists with mode VIP.
func frontendsOf(object any) ([]string, error) {
	svc := object.(*corev1.Service)
	keys := []string{strconv.Itoa(int(svc.Spec.HealthCheckNodePort))}
	for _, port := range svc.Spec.Ports {
		keys = append(keys, strconv.Itoa(int(port.NodePort)))
	}
	for _, ingress := range svc.Status.LoadBalancer.Ingress {
		if ingress.IP != "" && ptr.Deref(ingress.IPMode, corev1.LoadBalancerIPModeVIP) == corev1.LoadBalancerIPModeVIP {
			keys = append(keys, ingress.IP)
		}
	}
	return slices.DeleteFunc(keys, func(key string) bool { return key == "0" }), nil
}

func serviceOf(object any) ([]string, error) {
	slice := object.(*discoveryv1.EndpointSlice)
	return []string{slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName]}, nil
}

type endpoint struct {
	addr netip.Addr
	node string
	// draining is terminating, but still serving.
	ready, draining bool
}

func (p *Proxy) routeOnNode(node kubelet.Node, network string, to sim.Destination) (net.Addr, error) {
	if network == "tcp" && to.Port() == healthzPort {
		return p.health(!node.Leaving), nil
	}
	family := corev1.IPv6Protocol
	if to.Addr().Is4() {
		family = corev1.IPv4Protocol
	}
	services, _ := p.services.ByIndex(byFrontend, strconv.Itoa(int(to.Port()))) // fails only for an unknown index
	if to.VIP.IsValid() {
		listing, _ := p.services.ByIndex(byFrontend, to.VIP.String())
		// Of the nodePorts, only the health port answers on a balancer's address.
		services = append(listing, slices.DeleteFunc(services, func(svc any) bool {
			return svc.(*corev1.Service).Spec.HealthCheckNodePort != int32(to.Port())
		})...)
	}
	for _, object := range services {
		svc := object.(*corev1.Service)
		if !slices.Contains(svc.Spec.IPFamilies, family) {
			continue
		}
		if network == "tcp" && svc.Spec.HealthCheckNodePort == int32(to.Port()) {
			return p.health(slices.ContainsFunc(p.endpoints(svc, family, nil), func(e endpoint) bool {
				return e.ready && e.node == node.Name
			})), nil
		}
		for _, port := range svc.Spec.Ports {
			number := port.NodePort
			if to.VIP.IsValid() {
				number = port.Port
			}
			if number != int32(to.Port()) || !strings.EqualFold(string(port.Protocol), network) {
				continue
			}
			addr, err := choose(p.endpoints(svc, family, &port), svc.Spec.ExternalTrafficPolicy, node.Name)
			if err != nil {
				return nil, err
			}
			return p.routeToPod(network, addr)
		}
	}
	return nil, syscall.ECONNREFUSED
}

func (p *Proxy) health(healthy bool) net.Addr {
	if healthy {
		return p.healthy.addr
	}
	return p.unhealthy.addr
}

// endpoints returns the endpoints that can take traffic on a port, or on any port if it is nil.
func (p *Proxy) endpoints(svc *corev1.Service, family corev1.IPFamily, port *corev1.ServicePort) (list []endpoint) {
	objects, _ := p.slices.ByIndex(byService, svc.Namespace+"/"+svc.Name) // fails only for an unknown index
	for _, object := range objects {
		slice := object.(*discoveryv1.EndpointSlice)
		hasPort := port == nil || slices.ContainsFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool {
			return ptr.Deref(p.Name, "") == port.Name
		})
		if !hasPort || string(slice.AddressType) != string(family) {
			continue
		}
		for _, e := range slice.Endpoints {
			addr, err := netip.ParseAddr(e.Addresses[0])
			ready := ptr.Deref(e.Conditions.Ready, true)
			draining := ptr.Deref(e.Conditions.Serving, true) && ptr.Deref(e.Conditions.Terminating, false)
			if err == nil && (ready || draining) {
				list = append(list,
					endpoint{addr: addr, node: ptr.Deref(e.NodeName, ""), ready: ready, draining: draining})
			}
		}
	}
	return list
}

// choose takes a ready endpoint that the policy allows, or else a draining one.
func choose(endpoints []endpoint, policy corev1.ServiceExternalTrafficPolicy, node string) (netip.Addr, error) {
	if len(endpoints) == 0 {
		return netip.Addr{}, syscall.ECONNREFUSED
	}
	if policy == corev1.ServiceExternalTrafficPolicyLocal {
		endpoints = slices.DeleteFunc(endpoints, func(e endpoint) bool { return e.node != node })
	}
	if slices.ContainsFunc(endpoints, func(e endpoint) bool { return e.ready }) {
		endpoints = slices.DeleteFunc(endpoints, func(e endpoint) bool { return !e.ready })
	}
	if len(endpoints) == 0 {
		return netip.Addr{}, errDropped
	}
	return endpoints[rand.IntN(len(endpoints))].addr, nil
}
