package sim

import (
	"maps"
	"net/http"
	"net/netip"
	"slices"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// AzureMachines begins the providerID of a VM in the simulated Azure.
const AzureMachines = "azure:///subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/sandbox/" +
	"providers/Microsoft.Compute/virtualMachines/"

// Server is a machine in a cloud, which a Kubernetes node runs on.
type Server struct {
	Name       string // of the node; unique in a World
	Provider   string // such as "hetzner"
	Region     string
	Zone       string
	ProviderID string // such as hcloud://42; the simulator takes the instance id from it

	// An address is the zero value if the machine does not have one of that kind.
	PublicIPv4, PublicIPv6, PrivateIPv4 netip.Addr

	Labels map[string]string
}

// Addresses returns the addresses that the machine has.
func (s Server) Addresses() []netip.Addr {
	return lists.Filter([]netip.Addr{s.PublicIPv4, s.PublicIPv6, s.PrivateIPv4}, netip.Addr.IsValid)
}

// Cloud is one simulated provider. Its methods are safe for concurrent use.
type Cloud interface {
	// Handler serves the provider's API.
	http.Handler
	// Provider is the cloud's name, as in [Server.Provider].
	Provider() string
	// AddServer creates the machine, or updates the one of that name. It fails
	// if the cloud could not have it, as with an unknown region.
	AddServer(Server) error
	// RemoveServer deletes the machine of that name, if there is one.
	RemoveServer(name string)
	// Balancers lists the balancers of all accounts. Faults do not affect it.
	Balancers() []Balancer
	// Close stops the cloud's balancers and timers.
	Close() error
}

// Balancer is a cloud balancer, in the terms that all clouds share.
type Balancer struct {
	Provider  string   `json:"provider"`
	Region    string   `json:"region"`
	ID        string   `json:"id"`
	Name      string   `json:"name"`
	Addresses []string `json:"addresses"`
	// Targets are node names, sorted and without duplicates. A target that is not a known
	// server appears as its address.
	Targets []string `json:"targets"`
	// Healthy are the Targets that pass their check on every port they serve.
	Healthy []string `json:"healthy"`
	Ports   []Port   `json:"ports"`
	// Tags has empty values in a cloud whose tags are plain strings.
	Tags map[string]string `json:"tags"`
}

// SetTargets fills in Targets and Healthy from each target's health, by name.
func (b *Balancer) SetTargets(healthy map[string]bool) {
	b.Targets = slices.Sorted(maps.Keys(healthy))
	b.Healthy = lists.Filter(b.Targets, func(name string) bool { return healthy[name] })
}

// Port is a port that a balancer listens on.
type Port struct {
	Protocol   string `json:"protocol"` // the cloud's word, in lower case
	Port       int    `json:"port"`
	TargetPort int    `json:"targetPort"`
}
