// Package azure simulates the login endpoint and the parts of Azure Resource Manager
// that a load balancer controller uses, and carries the balancers' traffic.
//
//	cloud := azure.New(world, azure.Options{})
//	// POST url/TenantID/oauth2/v2.0/token, then call url/subscriptions/...
//
// Every region starts with a virtual network and a security group, both named
// "sandbox-REGION", and a dual-stack subnet "nodes" that has the group. Tests seed more
// with [Cloud.AddServer] and the other Add methods, read it with [Cloud.State], and change
// it without the API with [Cloud.Edit].
//
// The operations in faults and in the request log are the specification's operation ids,
// such as "LoadBalancers_CreateOrUpdate", and "Token", "Operations_Get" and
// "OperationResults_Get". A call's credential is the client id. Asking for a rule's health
// is logged as a read, but counts against the rate of writes.
//
// Where the real API's behaviour is unknown, the simulator does what is hardest
// for a client:
//
//   - A resource takes one operation at a time, its children's included. See [Options.Busy].
//   - A write shows at once, but reaches traffic only when its operation succeeds.
//   - Two rules cannot share a backend's address, port and protocol, in any balancers.
//   - Zones come back in another order, and a machine's id in another letter case.
//   - Public traffic to a node with no security group is dropped, and so are IPv6 probes.
//
// Only some error codes and texts are the API's own.
//
// Outbound and NAT rules, idle timeouts, a member's adminState Up, source ports and
// outbound security rules are stored but do not act on traffic. There are no HA ports.
// A public IP prefix counts its addresses but has no range. The default subnet's IPv6 range
// is wider than the /64 that Azure demands, because each node of the sandbox has a /64 of its own.
package azure

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

// The account that every cloud starts with.
const (
	Subscription  = "00000000-0000-0000-0000-000000000000"
	ResourceGroup = "sandbox"
	TenantID      = "11111111-1111-1111-1111-111111111111"
	ClientID      = "22222222-2222-2222-2222-222222222222"
	ClientSecret  = "azure-sim-secret"
)

const provider = "azure"

// Options configure a [Cloud]. The zero value behaves like the real API.
type Options struct {
	Limits Limits
	// ClientAssertion is the federated token that [ClientID] may send in place of its secret.
	ClientAssertion string
	// TokenLifetime is one hour. It is not scaled, since clients go by their own clock.
	TokenLifetime time.Duration
	// OperationDelay is how long a write runs, 2 s, and HealthDelay how long the health of
	// a rule takes to come, 5 s. Both are scaled.
	OperationDelay, HealthDelay time.Duration
	// PageSize is the most that one page of a listing holds: 100.
	PageSize int
	// Busy is the answer to a write while another runs on the same resource.
	Busy Busy
	// DropOmittedMembers makes a balancer's PUT remove the pool members that it does not
	// repeat. By default it leaves members alone. It never adds one.
	DropOmittedMembers bool
}

// Busy is one of the ways in which Azure has been seen to treat overlapping writes.
type Busy int

// The answers to an overlapping write.
const (
	BusyRetryable Busy = iota // 429 RetryableError, with the detail RetryableErrorDueToAnotherOperation
	BusyConflict              // 409 AnotherOperationInProgress
	BusySupersede             // accepted, and the earlier PUT ends as Canceled; 409 during a DELETE
)

// Limits are the API's. Zero means the default, and a negative value no limit.
type Limits struct {
	// Reads, Writes and Deletes are the sizes of each client's token buckets: 250, 200
	// and 200. Reads refill in 10 s and the others in 20 s, scaled.
	Reads, Writes, Deletes int
	// NetworkReads and NetworkWrites are per subscription, region and 5 minutes, scaled:
	// 10,000 and 1,000.
	NetworkReads, NetworkWrites int
	// LoadBalancers and PublicIPs are per subscription and region: 1,000 each.
	LoadBalancers, PublicIPs int
	// SecurityRules is per group, 1,000, and RulesPerInterface counts the balancing rules
	// that lead to one NIC, 300.
	SecurityRules, RulesPerInterface int
}

// NoRateLimits lifts the rate limits and keeps the quotas.
func NoRateLimits() Limits {
	return Limits{Reads: -1, Writes: -1, Deletes: -1, NetworkReads: -1, NetworkWrites: -1}
}

func (l Limits) withDefaults() Limits {
	return Limits{
		Reads: cmp.Or(l.Reads, 250), Writes: cmp.Or(l.Writes, 200), Deletes: cmp.Or(l.Deletes, 200),
		NetworkReads: cmp.Or(l.NetworkReads, 10_000), NetworkWrites: cmp.Or(l.NetworkWrites, 1000),
		LoadBalancers: cmp.Or(l.LoadBalancers, 1000), PublicIPs: cmp.Or(l.PublicIPs, 1000),
		SecurityRules: cmp.Or(l.SecurityRules, 1000), RulesPerInterface: cmp.Or(l.RulesPerInterface, 300),
	}
}

func within(count, limit int) bool { return limit < 0 || count <= limit }

// Cloud is a simulated Azure. It implements [sim.Cloud]. Its maps are keyed by [key].
type Cloud struct {
	world   *sim.World
	options Options

	base       *sim.Base // its lock guards everything below
	state      *State
	records    map[string]*record
	seeded     map[string]bool // public IPs and security rules that no request made
	operations map[string]*operation
	clients    map[string]Client
	tokens     map[string]token
	throttle   throttle
	servers    map[string]sim.Server // by NIC
	planes     map[string]frontendPlanes
	allocated  map[netip.Addr]bool
	socketErr  error

	lastOperation int
}

var _ sim.Cloud = (*Cloud)(nil)

// New returns a cloud with one account, which has a network in every region.
func New(world *sim.World, options Options) *Cloud {
	options.TokenLifetime = cmp.Or(options.TokenLifetime, time.Hour)
	options.OperationDelay = cmp.Or(options.OperationDelay, 2*time.Second)
	options.HealthDelay = cmp.Or(options.HealthDelay, 5*time.Second)
	options.PageSize = cmp.Or(options.PageSize, 100)
	c := &Cloud{
		world: world, options: options, base: sim.NewBase(0), state: &State{},
		records: map[string]*record{}, seeded: map[string]bool{}, operations: map[string]*operation{},
		clients: map[string]Client{}, tokens: map[string]token{}, servers: map[string]sim.Server{},
		planes: map[string]frontendPlanes{}, allocated: map[netip.Addr]bool{},
	}
	c.SetLimits(options.Limits)
	c.AddClient(Client{ID: ClientID, Secret: ClientSecret, Assertion: options.ClientAssertion})
	c.Edit(addDefaultNetworks)
	return c
}

// Provider implements [sim.Cloud].
func (c *Cloud) Provider() string { return provider }

// SetLimits replaces the limits, and fills the token buckets.
func (c *Cloud) SetLimits(limits Limits) {
	defer c.base.Lock()()
	c.options.Limits, c.throttle = limits.withDefaults(), newThrottle()
}

// Close implements [sim.Cloud]. It reports the first port that could not be
// opened, since the real API has no way to say that.
func (c *Cloud) Close() error {
	defer c.base.Lock()()
	c.base.Close()
	for id := range c.planes {
		c.closePlanes(id)
	}
	for addr := range c.allocated {
		c.world.Network().Release(addr)
	}
	clear(c.allocated)
	return c.socketErr
}

func (c *Cloud) newGUID() string { return guid(c.base.NextID()) }

func guid(serial int) string { return fmt.Sprintf("%08x-51a0-4000-8000-%012x", serial, serial) }
