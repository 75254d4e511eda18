// Package machines keeps the machines behind the sandbox's Nodes: it gives
// them addresses, and makes them servers of the simulated clouds.
package machines

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/regions"
)

// firstInstance is high, so that generated ids do not clash with the small ones in hand-written Nodes.
const firstInstance = 70_000_000

// schemes are the providerID schemes of each cloud, the usual one first.
var schemes = map[string][]string{
	"hetzner": {"hcloud", "hrobot"}, "linode": {"linode"}, "aws": {"aws"}, "gcp": {"gce"}, "azure": {"azure"},
}

// Fleet is safe for concurrent use.
type Fleet struct {
	clouds map[string]sim.Cloud

	mu        sync.Mutex
	servers   map[string]sim.Server
	addresses addressBook
	instances int
}

// NewFleet returns a fleet without machines.
func NewFleet(clouds ...sim.Cloud) *Fleet {
	f := &Fleet{clouds: map[string]sim.Cloud{}, servers: map[string]sim.Server{}, addresses: newAddressBook()}
	for _, c := range clouds {
		f.clouds[c.Provider()] = c
	}
	return f
}

// NewProviderID makes up a providerID. It is empty for a provider that is no cloud.
func (f *Fleet) NewProviderID(provider, zone string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.providerID(provider, zone, "")
}

func (f *Fleet) providerID(provider, zone, instance string) string {
	if schemes[provider] == nil {
		return ""
	}
	prefix, format := schemes[provider][0]+"://", "%d"
	switch provider {
	case "aws":
		prefix, format = "aws:///"+zone+"/", "i-%017x"
	case "gcp":
		prefix, format = "gce://sandbox/"+zone+"/", "vm-%d"
	case "azure":
		prefix, format = sim.AzureMachines, "vm-%d"
	}
	if instance == "" {
		f.instances++
		instance = fmt.Sprintf(format, firstInstance+f.instances)
	}
	return prefix + instance
}

// Register creates a server for a node, once the node names a simulated cloud and a region. After
// that only its addresses are updated: a change of labels does not move the server.
func (f *Fleet) Register(node *corev1.Node) error {
	read := regions.NodeOf(node)
	f.mu.Lock()
	defer f.mu.Unlock()
	before, exists := f.servers[node.Name]
	server := before
	if !exists {
		if f.clouds[read.Region.Provider] == nil || read.Region.Name == "" {
			return nil
		}
		server = f.newServer(read)
	}
	server.PublicIPv4 = first(read.ExternalIPs, netip.Addr.Is4)
	server.PublicIPv6 = first(read.ExternalIPs, netip.Addr.Is6)
	server.PrivateIPv4 = first(read.InternalIPs, privateRange(server.Provider).contains)
	if exists && slices.Equal(server.Addresses(), before.Addresses()) {
		return nil
	}
	if err := f.clouds[server.Provider].AddServer(server); err != nil {
		return fmt.Errorf("node %s in %s: %w", node.Name, read.Region, err)
	}
	f.servers[node.Name] = server
	return nil
}

func (f *Fleet) newServer(node *regions.Node) sim.Server {
	s := sim.Server{
		Name: node.Name, Provider: node.Region.Provider, Region: node.Region.Name, Zone: node.Zone,
		ProviderID: node.ProviderID, Labels: maps.Clone(node.Labels),
	}
	// A distribution such as k3s sets a providerID of its own, but the machine still has an id.
	if scheme, _, _ := strings.Cut(s.ProviderID, "://"); !slices.Contains(schemes[s.Provider], scheme) {
		s.ProviderID = f.providerID(s.Provider, s.Zone, node.InstanceID)
	}
	return s
}

// Server returns the server of a node, if it has one.
func (f *Fleet) Server(node string) (sim.Server, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	server, ok := f.servers[node]
	return server, ok
}

// Remove deletes a node's machine.
func (f *Fleet) Remove(node string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if server, ok := f.servers[node]; ok {
		f.clouds[server.Provider].RemoveServer(node)
		delete(f.servers, node)
	}
}

// podNetwork is implemented by a cloud, such as AWS, in which Pods have addresses of the cloud's own network.
type podNetwork interface {
	AddPodAddress(server string, addr netip.Addr, groups ...string) error
	RemovePodAddress(addr netip.Addr)
}

// AddPod gives a Pod on a node an IPv4 and an IPv6 address.
func (f *Fleet) AddPod(node string) []netip.Addr {
	f.mu.Lock()
	defer f.mu.Unlock()
	addresses := []netip.Addr{f.addresses.take(podIPv4), f.addresses.take(podIPv6)}
	if network, ok := f.clouds[f.servers[node].Provider].(podNetwork); ok {
		for _, a := range addresses {
			_ = network.AddPodAddress(node, a) // fails only if a test has taken the server away
		}
	}
	return addresses
}

// RemovePod takes back what AddPod gave.
func (f *Fleet) RemovePod(node string, addresses []netip.Addr) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if network, ok := f.clouds[f.servers[node].Provider].(podNetwork); ok {
		for _, a := range addresses {
			network.RemovePodAddress(a)
		}
	}
	f.addresses.release(addresses)
}

func first(addresses []netip.Addr, fits func(netip.Addr) bool) netip.Addr {
	if i := slices.IndexFunc(addresses, fits); i >= 0 {
		return addresses[i]
	}
	return netip.Addr{}
}
