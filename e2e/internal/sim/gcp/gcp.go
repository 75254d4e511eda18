// Package gcp simulates the parts of the Compute Engine API that make up regional
// passthrough Network Load Balancers, and carries the balancers' traffic.
//
//	cloud := gcp.New(world, gcp.Options{})
//	key := cloud.Key(url) // the API is under url + "/compute/v1"
//
// Tests seed it with [Cloud.AddServer], [Cloud.ReserveAddress] and [Cloud.AddSubnet], read
// it with [Cloud.State], and change it without the API with [Cloud.Edit]. The operations in
// faults and in the request log are the API's method names, such as "forwardingRules.insert",
// and "token" and "metadata".
//
// Where the real API's behaviour is unknown, the simulator does what is hardest for a client:
//
//   - A new resource can be read at once, but not used or changed until its operation is done.
//     If that fails, the resource disappears. Other writes show only when they are done.
//   - A field that the simulator lacks is refused, and labels in an insert are dropped.
//   - A requestId is remembered for ever, whatever the request that repeats it.
//   - An endpoint cannot be attached or detached twice, nor an address in use be deleted.
//   - A firewall rule without a source is open to everyone.
//   - Health is empty until a forwarding rule exists, and for a while after.
//   - A dead region fails aggregated lists. With returnPartialSuccess they only leave it out.
//   - A full quota fails the operation. [sim.QuotaFull] refuses the insert of a backend service itself.
//
// Only some error texts are the API's own, so match on status and reason.
//
// A rule with a port range or all ports listens only on the range's ends and on the ports that
// firewall rules name. Global access, source tags, weights, failover and connection tracking are
// stored but do not act on traffic. Unlike real ones, the default subnets all have the same range,
// and IPv6 addresses lie outside their subnet's.
package gcp

import (
	"cmp"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

const (
	// Project holds the servers and whatever else is seeded.
	Project = "sandbox"
	// HostProject holds the networks under [Options.SharedVPC].
	HostProject = "sandbox-host"
	// Email names the service account of [Cloud.Key] and of the metadata server. An account's
	// email is its [sim.Fault.Credential].
	Email = "spanlb@sandbox.iam.gserviceaccount.com"
	// Default is the name of the network that servers start in, and of its subnet in each region.
	// Those have the range 10.0.0.0/16 and external IPv6. The network has no firewall rules.
	Default = "default"

	provider = "gcp"
)

// Options configure a [Cloud]. A zero means the default, and a negative value none.
type Options struct {
	Limits Limits
	// OperationTime is how long a write takes: 2 s, and twice that for backend services and
	// forwarding rules. It is scaled.
	OperationTime time.Duration
	// HealthDelay is how long a new endpoint's health goes unreported: 5 s. It is scaled.
	HealthDelay time.Duration
	// TokenLifetime is one hour. It is not scaled, because clients time it themselves.
	TokenLifetime time.Duration
	// SharedVPC puts the networks, and so their firewall rules, in [HostProject]. Accounts may
	// read there, but their writes get 403 unless they have [Account.WritesHost].
	SharedVPC bool
}

// Limits are the API's. Zero means the default, and a negative value no limit.
type Limits struct {
	// Reads, Listings, Writes and OperationReads are requests per Window: 1500 each. They are
	// counted per project, and apart for each region and for global resources.
	Reads, Listings, Writes, OperationReads int
	// Window is one minute. It is scaled.
	Window time.Duration
	// PageSize is the most items on a page: 500.
	PageSize int
	// Quotas are by metric, such as "FIREWALLS". Each is 2000, far above a new project's.
	Quotas map[string]int
}

// RaisedLimits lifts the rate limits, and sets every quota that the API shows.
func RaisedLimits(quota int) Limits {
	l := Limits{Reads: -1, Listings: -1, Writes: -1, OperationReads: -1, Quotas: map[string]int{}}
	for _, metric := range slices.Concat(projectMetrics, regionMetrics) {
		l.Quotas[metric] = quota
	}
	return l
}

// Cloud is a simulated Google Cloud. It implements [sim.Cloud].
type Cloud struct {
	world   *sim.World
	options Options
	mux     *http.ServeMux

	base       *sim.Base // its lock guards everything below
	limits     Limits
	zones      map[string][]string // by region
	resources  store
	index      index // of resources
	operations store
	history    index                 // of operations
	requests   map[string]*operation // by project and requestId
	accounts   map[string]Account    // by email
	tokens     map[string]token
	tokenURIs  map[string]bool
	windows    map[rateGroup]*sim.FixedWindow
	planes     map[string][]*dataPlane   // by backend service, IPv4 first
	allocated  map[netip.Addr]netip.Addr // from a balancer's address to the one that the network gave
	lastHost   int
	socketErr  error
}

var _ sim.Cloud = (*Cloud)(nil)

// New returns a cloud with one account and the default network.
func New(world *sim.World, options Options) *Cloud {
	c := &Cloud{
		world: world, options: options, base: sim.NewBase(0), resources: store{}, operations: store{},
		requests: map[string]*operation{}, accounts: map[string]Account{Email: {Email: Email, Project: Project}},
		tokens: map[string]token{}, tokenURIs: map[string]bool{}, windows: map[rateGroup]*sim.FixedWindow{},
		planes: map[string][]*dataPlane{}, allocated: map[netip.Addr]netip.Addr{}, zones: map[string][]string{},
		index: index{}, history: index{},
	}
	c.mux = c.newMux()
	c.SetLimits(options.Limits)
	for _, region := range regionNames {
		c.zones[region] = realZones(region)
		c.addSubnet(Subnet{Region: region, Name: Default, Range: "10.0.0.0/16", IPv6: external})
	}
	c.settleAll()
	return c
}

// Provider implements [sim.Cloud].
func (c *Cloud) Provider() string { return provider }

// SetLimits replaces the limits.
func (c *Cloud) SetLimits(limits Limits) {
	defer c.base.Lock()()
	c.limits = limits
	c.limits.Quotas = maps.Clone(limits.Quotas)
}

// Close implements [sim.Cloud]. It reports the first port that could not be
// opened, since the real API has no way to say that.
func (c *Cloud) Close() error {
	defer c.base.Lock()()
	c.base.Close()
	for _, planes := range c.planes {
		for _, dp := range planes {
			dp.plane.Close()
		}
	}
	for _, addr := range c.allocated {
		c.world.Network().Release(addr)
	}
	clear(c.allocated)
	return c.socketErr
}

// scaled returns a delay of the options in this world's time.
func (c *Cloud) scaled(option, fallback time.Duration) time.Duration {
	return c.world.Scaled(max(cmp.Or(option, fallback), 0))
}
