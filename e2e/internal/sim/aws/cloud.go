// Package aws simulates the ELB, EC2 and STS calls that a controller of Network
// and Classic Load Balancers needs, and carries the balancers' traffic.
//
// One URL serves all three services. The service, region and account of a
// request come from its SigV4 signature, which is verified. ELB's two APIs share
// action names, so the log, faults and [Region.Do] put "Classic" before those of
// the older one: "ClassicCreateLoadBalancer". A [Cloud] is also the DNS handler
// for the names of its Classic balancers.
//
//	cloud := aws.New(env.World, aws.Options{})
//	url := env.Start(cloud)                    // sign with aws.AccessKeyID and aws.SecretAccessKey
//	env.AddServer(cloud, "node-a", "eu-west-1") // makes the region's VPC
//	region := cloud.Region("eu-west-1")        // seed, inspect, make drift
//	leaks := cloud.Leftovers()
//
// What differs from AWS:
//   - ELBv2 has only the type "network", and only ingress rules can be edited.
//   - A balancer's public and IPv6 addresses come from the world's network, so
//     they lie outside the subnet's ranges, as an instance's addresses may.
//   - The DNS name of an NLB does not resolve.
//   - A Classic balancer has policies only for PROXY and for predefined TLS
//     settings. It drains for the whole timeout, even with no connection open. Its
//     API has no failed state, so the ActionFails fault does nothing to it.
//   - A preserved client address counts for security groups, but the backend's
//     socket does not see it. A blocked connection is reset, not dropped.
//   - Security and ALPN policies, access logs and idle timeouts are checked and
//     stored, and do not affect traffic. QUIC is carried as UDP.
//   - The target groups of a weighted listener all use the PROXY and TLS
//     settings of the one with the highest weight.
package aws

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// The account that holds the servers, and its key unless Options give another.
const (
	AccountID       = "111122223333"
	AccessKeyID     = "AKIASIMULATED"
	SecretAccessKey = "simulated-secret" //nolint:gosec // It opens only the simulator.
)

const (
	provider = "aws"
	// tick is how often health check results and expired delays are applied to traffic.
	tick = 25 * time.Millisecond
)

// Options configure a [Cloud]. The zero value behaves like a new AWS account.
type Options struct {
	// AccessKeyID and SecretAccessKey replace the default key.
	AccessKeyID, SecretAccessKey string
	// ClusterName, if set, tags the default VPC's subnets and node security
	// group with kubernetes.io/cluster/<name>.
	ClusterName string
	// Delays and Limits replace DefaultDelays and DefaultLimits.
	Delays *Delays
	Limits *Limits
}

// Cloud is simulated AWS. It is safe for concurrent use.
type Cloud struct {
	world   *sim.World
	cluster string

	base     *sim.Base // its lock guards everything below, and every region
	delays   Delays
	limits   Limits
	guesses  Guesses
	keys     map[string]*identity
	roles    map[string]Role
	regions  []*region
	lastHost map[netip.Prefix]netip.Addr
}

var _ sim.Cloud = (*Cloud)(nil)

// New returns a cloud with one account and nothing in it.
func New(world *sim.World, opts Options) *Cloud {
	s := &Cloud{
		world: world, cluster: opts.ClusterName, base: sim.NewBase(0),
		delays: *cmp.Or(opts.Delays, new(DefaultDelays())), limits: *cmp.Or(opts.Limits, new(DefaultLimits())),
		keys: map[string]*identity{}, roles: map[string]Role{}, lastHost: map[netip.Prefix]netip.Addr{},
	}
	s.AddKey(Key{ID: cmp.Or(opts.AccessKeyID, AccessKeyID), Secret: cmp.Or(opts.SecretAccessKey, SecretAccessKey)})
	if world.CarriesTraffic() {
		go s.run()
	}
	return s
}

// Provider implements [sim.Cloud].
func (*Cloud) Provider() string { return provider }

// SetDelays changes the delays of operations that start after this call.
func (s *Cloud) SetDelays(d Delays) {
	defer s.base.Lock()()
	s.delays = d
}

// SetLimits changes the limits, and fills every token bucket.
func (s *Cloud) SetLimits(l Limits) {
	defer s.base.Lock()()
	s.limits = l
	for _, r := range s.regions {
		clear(r.buckets)
	}
}

// SetGuesses changes how unconfirmed behaviour is simulated.
func (s *Cloud) SetGuesses(g Guesses) {
	defer s.base.Lock()()
	s.guesses = g
}

// Close implements [sim.Cloud].
func (s *Cloud) Close() error {
	defer s.base.Lock()()
	if s.base.Close() {
		for _, r := range s.regions {
			r.close()
		}
	}
	return nil
}

func (s *Cloud) run() {
	for range time.Tick(tick) {
		if s.base.Closed() {
			return
		}
		s.eachRegion(func(*region) {})
	}
}

// eachRegion visits every account's regions, each brought up to date.
func (s *Cloud) eachRegion(visit func(*region)) {
	defer s.base.Lock()()
	for _, r := range s.regions {
		r.advance(time.Now())
		visit(r)
	}
}

func (s *Cloud) region(account, name string) *region {
	r := lists.Find(s.regions, func(r *region) bool { return r.account == account && r.name == name })
	if r == nil {
		r = newRegion(s, account, name)
		s.regions = append(s.regions, r)
	}
	return r
}

var regionNames = []string{
	"af-south-1", "ap-east-1", "ap-northeast-1", "ap-northeast-2", "ap-northeast-3", "ap-south-1", "ap-south-2",
	"ap-southeast-1", "ap-southeast-2", "ap-southeast-3", "ap-southeast-4", "ca-central-1", "ca-west-1",
	"eu-central-1", "eu-central-2", "eu-north-1", "eu-south-1", "eu-south-2", "eu-west-1", "eu-west-2", "eu-west-3",
	"il-central-1", "me-central-1", "me-south-1", "sa-east-1", "us-east-1", "us-east-2", "us-west-1", "us-west-2",
}

// Regions lists the names of all regions.
func Regions() []string { return slices.Clone(regionNames) }

// HasRegion reports whether AWS has a region of this name.
func HasRegion(name string) bool { return slices.Contains(regionNames, name) }

// enabledRegions are those that a new account can use without opting in.
var enabledRegions = lists.Filter(regionNames, func(name string) bool {
	return !slices.Contains([]string{
		"af-south-1", "ap-east-1", "ap-south-2", "ap-southeast-3", "ap-southeast-4", "ca-west-1",
		"eu-central-2", "eu-south-1", "eu-south-2", "il-central-1", "me-central-1", "me-south-1",
	}, name)
})

// enabled reports whether an account can use a region. Seeding a region opts the account in to it.
func (s *Cloud) enabled(account, name string) bool {
	return slices.Contains(enabledRegions, name) ||
		slices.ContainsFunc(s.regions, func(r *region) bool { return r.account == account && r.name == name })
}
