package linode

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const (
	typeCommon = "common"

	connectLegacy    = "legacy"
	connectVPC       = "vpc"
	connectIPv6      = "ipv6"
	connectBoth      = "ipv6_and_vpc"
	connectUndefined = "undefined"
)

var balancerLabel = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

// balancerUpdate holds the only fields that can change after a create.
type balancerUpdate struct {
	Label       *string  `json:"label"`
	Throttle    *int     `json:"client_conn_throttle"`
	UDPThrottle *int     `json:"client_udp_sess_throttle"`
	Tags        []string `json:"tags"`
}

type balancerCreate struct {
	balancerUpdate
	Region       string        `json:"region"`
	Type         string        `json:"type"`
	IPv4         *string       `json:"ipv4"`
	FirewallID   *int          `json:"firewall_id"`
	Connectivity *string       `json:"backend_connectivity"`
	VPCs         []vpcInput    `json:"vpcs"`
	Configs      []configInput `json:"configs"`
}

type balancerView struct {
	metaView
	Region       string     `json:"region"`
	Type         string     `json:"type"`
	Hostname     string     `json:"hostname"`
	IPv4         netip.Addr `json:"ipv4"`
	IPv6         netip.Addr `json:"ipv6"`
	Throttle     int        `json:"client_conn_throttle"`
	UDPThrottle  int        `json:"client_udp_sess_throttle"`
	Tags         []string   `json:"tags"`
	LKECluster   *empty     `json:"lke_cluster"`
	Connectivity string     `json:"backend_connectivity,omitzero"`
	Locks        []string   `json:"locks,omitzero"`
	Transfer     struct {
		In    *float64 `json:"in"`
		Out   *float64 `json:"out"`
		Total *float64 `json:"total"`
	} `json:"transfer"`
}

// Hostname is the name the API gives an address.
func Hostname(addr netip.Addr) string {
	return strings.ReplaceAll(addr.String(), ".", "-") + ".ip.linodeusercontent.com"
}

func (r *request) viewBalancer(nb *NodeBalancer) balancerView {
	v := balancerView{
		metaView: nb.view(), Region: nb.Region, Type: nb.Type, Hostname: Hostname(nb.IPv4),
		IPv4: nb.IPv4, IPv6: nb.IPv6, Throttle: nb.Throttle, UDPThrottle: nb.UDPThrottle, Tags: orEmpty(nb.Tags),
	}
	if r.beta {
		v.Locks = orEmpty(nb.Locks)
	}
	if r.beta && !r.options.SwitchBackends {
		v.Connectivity = nb.Connectivity
	}
	return v
}

var balancerColumns = columns[*NodeBalancer]{
	"id":     func(nb *NodeBalancer) []string { return number(nb.ID) },
	"label":  func(nb *NodeBalancer) []string { return text(nb.Label) },
	"region": func(nb *NodeBalancer) []string { return text(nb.Region) },
	"ipv4":   func(nb *NodeBalancer) []string { return text(nb.IPv4.String()) },
	"ipv6":   func(nb *NodeBalancer) []string { return text(nb.IPv6.String()) },
	"tags":   func(nb *NodeBalancer) []string { return nb.Tags },
}

func (r *request) listBalancers() (any, error) {
	visible := lists.Filter(r.state.NodeBalancers, func(nb *NodeBalancer) bool { return r.canSee(nb.Meta) })
	return listing(r, visible, balancerColumns, r.viewBalancer)
}

// onBalancer adapts a handler of the balancer in the path. After a successful write, that
// balancer's data plane is updated.
func onBalancer(h func(*request, *NodeBalancer) (any, error)) handler {
	return onGranted("balancer", (*State).NodeBalancer, func(r *request, nb *NodeBalancer) (any, error) {
		r.markChanged(nb.ID)
		return h(r, nb)
	})
}

func (r *request) getBalancer(nb *NodeBalancer) (any, error) { return r.viewBalancer(nb), nil }

func (r *request) createBalancer() (any, error) {
	in, err := decode[balancerCreate](r)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(r.mayCreate(), checkRegion(in.Region)); err != nil {
		return nil, err
	}
	nb, firewall, err := r.draftBalancer(in)
	if err != nil {
		return nil, err
	}
	owned := lists.Count(r.state.NodeBalancers, func(nb *NodeBalancer) bool { return nb.Account == r.Account })
	if r.effects.QuotaFull || overLimit(owned, r.limits.NodeBalancers) {
		return nil, errQuota
	}
	if in.IPv4 != nil {
		if nb.IPv4, err = r.claimReserved(*in.IPv4, nb.Region); err != nil {
			return nil, err
		}
	}
	if err := r.giveAddresses(nb); err != nil {
		return nil, err
	}
	r.state.NodeBalancers = append(r.state.NodeBalancers, nb)
	if firewall != nil {
		r.attach(firewall, deviceBalancer, nb.ID)
	}
	r.grant(nb.ID)
	r.markChanged(nb.ID)
	return r.viewBalancer(nb), nil
}

// draftBalancer builds a balancer without storing it, so a refused create
// leaves nothing behind.
func (r *request) draftBalancer(in balancerCreate) (*NodeBalancer, *Firewall, error) {
	nb := &NodeBalancer{Meta: r.newMeta(r.Account, ""), Region: in.Region, Type: cmp.Or(in.Type, typeCommon)}
	nb.Label = fmt.Sprintf("balancer%d", nb.ID)
	p := newProblems()
	r.applyBalancer(p, nb, in.balancerUpdate)
	if p.oneOf("type", nb.Type, typeCommon, "premium", "premium_40gb", "enterprise") && nb.Type != typeCommon {
		p.require(!slices.Contains(r.options.NoPremium, nb.Region), "type",
			"Premium NodeBalancers are not available in this region")
	}
	for i, vpc := range in.VPCs {
		r.joinSubnet(p.item("vpcs", i), nb, vpc)
	}
	r.chooseConnectivity(p, nb, in)
	for i, given := range in.Configs {
		p := p.item("configs", i)
		config := r.draftConfig(p, nb, r.base.NextID(), given)
		config.Nodes = r.draftNodes(p, nb, config, given.Nodes)
		p.require(len(given.Nodes) > 0 || r.options.AllowEmptyConfigs, "nodes", "Must have at least one node")
		nb.Configs = append(nb.Configs, config)
	}
	firewall := r.defaultFirewall()
	if in.FirewallID != nil {
		firewall = r.state.Firewall(*in.FirewallID)
		p.require(firewall != nil && r.canSee(firewall.Meta), "firewall_id", "Firewall not found")
	}
	return nb, firewall, p.err()
}

func (r *request) chooseConnectivity(p problems, nb *NodeBalancer, in balancerCreate) {
	const field = "backend_connectivity"
	nb.Connectivity = connectUndefined
	if len(in.VPCs) > 0 {
		nb.Connectivity = connectVPC
	}
	if in.Connectivity == nil || !p.require(r.beta, field, "Only available in v4beta") ||
		!p.oneOf(field, *in.Connectivity, connectLegacy, connectVPC, connectIPv6, connectBoth) {
		return
	}
	nb.Connectivity = *in.Connectivity
	if nb.Connectivity == connectVPC || nb.Connectivity == connectBoth {
		p.require(len(in.VPCs) > 0, "vpcs", "Required when backend_connectivity is "+nb.Connectivity)
	} else {
		p.require(len(in.VPCs) == 0, "vpcs", "Not allowed when backend_connectivity is "+nb.Connectivity)
	}
	p.require(nb.Connectivity != connectLegacy || nb.Type == typeCommon, field,
		"Premium NodeBalancers require VPC or IPv6 backends")
}

func (r *request) applyBalancer(p problems, nb *NodeBalancer, in balancerUpdate) {
	set(&nb.Label, in.Label)
	set(&nb.Throttle, in.Throttle)
	set(&nb.UDPThrottle, in.UDPThrottle)
	if in.Tags != nil {
		nb.Tags = p.tags(in.Tags)
	}
	if p.length("label", nb.Label, 3, 32) {
		p.require(balancerLabel.MatchString(nb.Label), "label",
			"Label may only contain letters, numbers, dashes and underscores")
	}
	taken := slices.ContainsFunc(r.state.NodeBalancers, func(other *NodeBalancer) bool {
		return other.sameLabel(nb.Meta)
	})
	p.require(!taken, "label", "Label must be unique among your NodeBalancers")
	p.between("client_conn_throttle", nb.Throttle, 0, 20)
	p.between("client_udp_sess_throttle", nb.UDPThrottle, 0, 20)
}

func (m Meta) sameLabel(other Meta) bool {
	return m.ID != other.ID && m.Account == other.Account && strings.EqualFold(m.Label, other.Label)
}

func (r *request) updateBalancer(nb *NodeBalancer) (any, error) {
	if err := update(r, nb, r.applyBalancer); err != nil {
		return nil, err
	}
	nb.Updated = time.Now()
	return r.viewBalancer(nb), nil
}

func (r *request) deleteBalancer(nb *NodeBalancer) (any, error) {
	if len(nb.Locks) > 0 {
		return nil, errLocked
	}
	r.state.DeleteNodeBalancer(nb.ID)
	return empty{}, nil
}

func (nb *NodeBalancer) subresourcesLocked() bool {
	return slices.Contains(nb.Locks, "cannot_delete_with_subresources")
}
