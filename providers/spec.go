package providers

import (
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Spec is one wanted balancer. Drivers must not change what it points to.
type Spec struct {
	Owner Owner
	// ID is the balancer's id when it was last seen, if ever.
	ID string
	// Since is as in Query. Before a write, a driver must also check ownership tags that are at most a few seconds old.
	Since time.Time
	// Routine is set for a resync of a balancer that has matched this spec. A driver that is short of requests may
	// serve other calls first, and may let healthy balancers take turns at being read.
	Routine bool
	// WatchHealth is set while the balancer's health decides whether it, or another of its Service, enters or leaves
	// DNS. It must then not wait for a turn.
	WatchHealth bool
	Mode        Mode

	Policy   corev1.ServiceExternalTrafficPolicy
	Ports    []v1alpha1.Port
	Selector map[string]string
	// HealthCheckNodePort is set under policy Local. It answers HTTP on /healthz and does not read PROXY headers. It
	// also stays set while the balancer uses the bridge, when Policy is Cluster. A 503 from it is then no failure.
	HealthCheckNodePort int32
	// LeavingBridge is set while Ports are still the bridge's, and Targets are already the nodes with ready Pods.
	LeavingBridge bool
	// BridgeNodePorts has a member's nodePorts both on and off the bridge. A port that leads to any of them is its own.
	BridgeNodePorts []int32
	HealthCheck     v1alpha1.HealthCheck
	Internal        bool
	// Families must each get an address. A driver may publish others too.
	Families     []corev1.IPFamily
	SourceRanges []netip.Prefix
	DeniedRanges []netip.Prefix
	// KeepClosed is set when the balancer was closed because it admitted clients that this spec does not allow. The
	// driver must add no target until it has restricted access.
	KeepClosed     bool
	ClientAffinity bool
	// AffinitySeconds, PublishNotReady and Class are the Service's, for drivers
	// whose balancers are Services too.
	AffinitySeconds int32
	PublishNotReady bool
	Class           string
	Options         Options

	// Targets are the wanted nodes, sorted by name.
	Targets []*regions.Node
	// Standby has the region's other usable nodes. A standby node that is already a target stays one until a node of
	// Targets is healthy. The list may be long, is shared between Services, and may repeat nodes of Targets, which do
	// not count as standby. It may also have Excluded nodes, which may stay but are never added.
	Standby []*regions.Node
	// Unplaced are nodes whose region is unknown. One that is already a target stays. The others are neither added nor
	// reported as skipped.
	Unplaced []*regions.Node
	// Published forbids an empty target list: if the rules above leave none,
	// Standby's nodes become the targets.
	Published bool
	// Endpoints are the region's Pods, given when the Reading asks for them. They include those that only a
	// readiness gate keeps from being ready.
	Endpoints []Endpoint

	// Addresses are the reserved addresses as the Service lists them, for all regions. Only Assess reads them. Ensure
	// and Delete use Reserved.
	Addresses []v1alpha1.AddressRequest
	// Reserved are this region's addresses, already resolved and allowed by the account's grants. The driver checks
	// that they are free and can be used together.
	Reserved []Reservation
	// Adopt names existing balancers to take over, by id, name or address. The account's grants allow it. It applies
	// only while the owner has no balancer: the driver adopts one in this region, and ignores one in another region. If
	// one cannot be found, the driver returns an error and creates nothing.
	Adopt []string
	// Regions are the Service's wanted regions in this provider, given with
	// Adopt. A balancer to adopt that lies in none of them is an error.
	Regions []string
	// Certificates holds the Reading's TLS Secrets by name. One that cannot be
	// read is missing: a listener that exists then keeps its certificate.
	Certificates map[string]Certificate

	// Members is set in mode Serve for a balancer that several Services share, and Owner is then their group. Each
	// member has its Service as Owner, and its own ports, targets, checks, access lists, certificates and options.
	// See Info.Combine. A port that no member has is removed, before any target is added. A member's port is opened
	// only once its access list is in force, and a change for one member interrupts no other.
	Members []Spec
	// Roster is set for a shared balancer, in every mode. It has the tags to write to the balancer, before any port is
	// opened, and with an empty value those to remove. Other tags with RosterPrefix stay.
	Roster map[string]string

	// Release makes Delete also release those addresses of Reserved that the balancer holds.
	Release bool
	// Retiring makes Delete fail while the balancer has an Outcome.Hold.
	Retiring bool
}

// Mode is the state that Ensure puts a balancer in.
type Mode int

const (
	// Serve carries traffic.
	Serve Mode = iota
	// Close removes all targets and leaves the rest as it is. It never creates
	// or adopts: with no balancer, Ensure returns an empty ID.
	Close
	// Preserve is Close, and marks the balancer as preserved. Serve takes the
	// mark off again.
	Preserve
)

// Endpoint is a Pod as a target.
type Endpoint struct {
	Address netip.Addr
	Node    *regions.Node
	// Ports maps the Service's port names to the Pod's ports.
	Ports map[string]int32
}

// Certificate is a TLS Secret's PEM data.
type Certificate struct {
	Chain, Key []byte
}

// Reservation is an address that the user has reserved in a cloud.
type Reservation struct {
	// Prefix is the address itself or, for an IPv6 block, the block.
	Prefix netip.Prefix
	// ID and Name are the cloud's, where it has them.
	ID, Name string
	Region   string
	// Network is the VPC or site of a private address, which other networks
	// may have too. It is empty for a public address.
	Network string
}

// Balancer is the observed state of a cloud balancer.
type Balancer struct {
	// ID is empty when there is no balancer. In a listing, the leftover resources of a partly created balancer get an
	// id of the driver's choice, which Delete must accept.
	ID   string
	Name string
	// Owner is read from the tags, so its names may be shortened.
	Owner     Owner
	Preserved bool
	// Roster has its tags with RosterPrefix.
	Roster map[string]string
	// Addresses are those to publish. There are none until the balancer can
	// be reached on them.
	Addresses []Address
	// Hostname is the cloud's own name for it, if any.
	Hostname     string
	MonthlyPrice Price
}

// Address is one address of a balancer.
type Address struct {
	IP netip.Addr
	// Mode is Proxy, or VIP if packets reach the nodes with IP as destination.
	Mode corev1.LoadBalancerIPMode
}

// Outcome is what one Ensure saw and did.
type Outcome struct {
	Balancer
	// Targets counts the targets, and Healthy those that the cloud reports
	// healthy on every port. A target that is not checked counts as healthy.
	Targets, Healthy int
	// HealthUnknown is set when the cloud has not reported health yet. Healthy is then ignored: the last count stands,
	// and Ensure is called again soon.
	HealthUnknown bool
	// Refresh, if not zero, is how soon Ensure must be called again although nothing has changed, as for a balancer
	// whose addresses the cloud changes by itself. If it is set and there are no Addresses, the last ones stand.
	Refresh time.Duration
	// HealthyEndpoints has the addresses of spec.Endpoints that are healthy on every port. Readiness gates wait for it.
	HealthyEndpoints []netip.Addr
	// Standby and Unplaced count the targets kept from the spec's lists of
	// those names.
	Standby, Unplaced int
	// Settling is set while resources are waiting to be removed, so that the later write which removes them is not
	// reported as drift.
	Settling bool
	// Closed is set only together with an error. It means that the driver removed the targets because it could not
	// restrict access as the spec asks.
	Closed bool
	// AccessApplied accompanies a NeedsUser error that is not about access. It means that the balancer admits no client
	// that the spec excludes.
	AccessApplied bool
	// Holds are those of spec.Reserved that the balancer has, published or not.
	Holds []Reservation
	// Hold, if not empty, says why the balancer must not be retired: deleting it would also delete something of the
	// user's.
	Hold string
	// Warnings are all current warnings, such as skipped nodes. Their text must not change between calls unless the
	// facts do.
	Warnings []Problem
	// Members has an entry for each of Spec.Members, or none if the call ended early. The fields above about targets
	// and access are then ignored.
	Members []MemberOutcome
	// Changes names each write of this call, such as "added target node-a".
	Changes []string
	// Deferred counts those of Changes that only finish an earlier change, such as deleting a drained target. They are
	// not reported as drift.
	Deferred int
}
