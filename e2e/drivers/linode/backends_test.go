package linode_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	cloud "github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
)

func (r *rig) backend(s *service) netip.Addr { return r.balancer(s).Configs[0].Nodes[0].Address.Addr() }

// targetIDs leaves out the backends that drain.
func targetIDs(nb *cloud.NodeBalancer) []int {
	for _, c := range nb.Configs {
		c.Nodes = slices.DeleteFunc(c.Nodes, func(n *cloud.Node) bool { return n.Mode == "reject" })
	}
	return backendIDs(nb)
}

func TestOtherBackendsKeepTheirIDs(t *testing.T) {
	for _, added := range []int{1, 5} {
		t.Run(fmt.Sprint(added, " added"), func(t *testing.T) {
			r := newRig(t)
			r.addNode("node-b")
			s := r.service("web", nil, tcp80, tcp443)
			r.ensure(s)
			before := backendIDs(r.balancer(s))
			for i := range added {
				s.Targets = append(s.Targets, r.addNode(fmt.Sprint("node-c", i)))
			}
			r.ResetRequests()
			r.ensure(s)
			equal(t, "writes", len(r.Writes()), 2)
			equal(t, "targets", len(r.targets(s)), 2+added)
			s.Targets = s.Targets[:2]
			r.ensure(s)
			equal(t, "ids of the targets", targetIDs(r.balancer(s)), before)
		})
	}
}

func TestABalancerIsMadeBeforeItHasTargets(t *testing.T) {
	r := newRig(t)
	s := r.service("web", nil)
	s.Targets = nil
	equal(t, "addresses", len(r.ensure(s).Addresses), 1)
	r.steady(s)
	s.Targets = r.nodes
	r.settle(s)
	r.WaitReply(r.url(s, 80), "node-a")
}

func TestTagsAreReadAgainBeforeAWrite(t *testing.T) {
	r := newRig(t)
	s := r.service("web", nil)
	r.settle(s)
	r.cloud.Edit(func(state *cloud.State) { state.NodeBalancer(s.id()).Tags = []string{"taken-back"} })
	r.ResetRequests()
	s.Targets, s.Since = nil, time.Time{} // With a zero Since, reads come from the driver's cache.
	_, err := r.driver.Ensure(t.Context(), s.Spec)
	r.needsUser(err, providers.ReasonNotOwned, "")
	equal(t, "writes", operations(r.Writes()), nil)
}

func TestNodesWithNoUsableAddressAreSkipped(t *testing.T) {
	r := newRigWith(t, simtest.New(t), cloud.Options{RefuseUnknownBackends: true})
	r.addNode("node-b", func(s *sim.Server) { s.PrivateIPv4 = netip.Addr{} })
	r.addNode("node-c", func(s *sim.Server) { s.Region = "us-sea" })
	r.addNode("node-d").ProviderID = "linode://99"
	r.addNode("node-e").Annotations = values{"node.k8s.linode.com/private-ip": "192.168.200.9"}
	s := r.service("web", nil, tcp80, tcp443)
	out := r.settle(s)
	equal(t, "targets", r.targets(s), []string{"node-a"})
	r.warned(out, "node-b: its Linode has no private IPv4", "node-c: its Linode is in us-sea", "node-d: no Linode",
		"node-e: Linode refuses")

	// The same holds for a node that comes later.
	late := r.addNode("node-f")
	late.Annotations = values{"node.k8s.linode.com/private-ip": "192.168.200.10"}
	s.Targets = append(s.Targets, late, r.addNode("node-g"))
	r.warned(r.settle(s), "node-e, node-f: Linode refuses")
	equal(t, "targets", r.targets(s), []string{"node-a", "node-g"})
}

func TestHowNodesAreFound(t *testing.T) {
	for name, describe := range map[string]func(n *regions.Node, own sim.Server){
		"providerID": func(n *regions.Node, own sim.Server) { n.ProviderID = own.ProviderID },
		"instance id": func(n *regions.Node, own sim.Server) {
			n.InstanceID = strings.TrimPrefix(own.ProviderID, "linode://")
		},
		"name":       func(n *regions.Node, own sim.Server) { n.Name = own.Name },
		"ExternalIP": func(n *regions.Node, own sim.Server) { n.ExternalIPs = []netip.Addr{own.PublicIPv4} },
		"InternalIP": func(n *regions.Node, own sim.Server) { n.InternalIPs = []netip.Addr{own.PrivateIPv4} },
		"annotation": func(n *regions.Node, own sim.Server) {
			n.Annotations = values{"node.k8s.linode.com/private-ip": own.PrivateIPv4.String()}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.addNode("node-b")
			// Its VPN address happens to be another Linode's private one.
			n := &regions.Node{
				Name: "worker", ProviderID: "k3s://worker", InternalIPs: []netip.Addr{r.servers["node-a"].PrivateIPv4},
			}
			describe(n, r.servers["node-b"])
			s := r.service("web", nil)
			s.Targets = []*regions.Node{n}
			r.settle(s)
			equal(t, "targets", r.targets(s), []string{"node-b"})
		})
	}
}

func TestBackendLabelsFitAndDiffer(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"a", strings.Repeat("n", 59) + "1", strings.Repeat("n", 59) + "2"} {
		r.addNode(name)
	}
	s := r.service(strings.Repeat("s", 63), nil)
	r.ensure(s)
	labels := map[string]bool{}
	for _, n := range r.balancer(s).Configs[0].Nodes {
		labels[n.Label] = true
	}
	equal(t, "distinct labels", len(labels), 4)
}

func TestABackendOutlastsTheGrantToItsLinode(t *testing.T) {
	r := newRig(t)
	r.addNode("node-b")
	s := r.service("web", nil)
	r.settle(s)
	visible, _ := strconv.Atoi(strings.TrimPrefix(r.servers["node-a"].ProviderID, "linode://"))
	r.cloud.AddToken(cloud.Token, cloud.Access{Restricted: true, MayCreate: true, Grants: []int{s.id(), visible}})
	r.restart()
	r.fails(s, providers.ReasonUnauthorized, "read Linode")
	equal(t, "targets", r.targets(s), []string{"node-a", "node-b"})

	r.cloud.AddToken(cloud.Token, cloud.Access{})
	r.cloud.RemoveServer("node-b")
	r.warned(r.ensure(s), "node-b: no Linode")
	equal(t, "targets once it is really gone", r.targets(s), []string{"node-a"})
}

func TestALaggingListingDoublesNothing(t *testing.T) {
	r := newRig(t)
	s := r.service("web", values{"check-type": "none"}) // With no health to wait for, each call lists.
	r.ensure(s)
	r.ensure(s)
	s.Targets, s.Ports = append(s.Targets, r.addNode("node-b")), append(s.Ports, tcp443)
	r.Inject(sim.Fault{Kind: sim.StaleListing, Operation: "ListNodeBalancerConfigs"})
	r.Inject(sim.Fault{Kind: sim.StaleListing, Operation: "ListNodeBalancerNodes"})
	r.ensure(s)
	r.ResetRequests()
	if _, err := r.try(s); err == nil || !strings.Contains(err.Error(), "is behind") {
		t.Errorf("got %v, want the lag to be noticed", err)
	}
	equal(t, "writes", operations(r.Writes()), nil)
	r.ClearFaults()
	r.settle(s)
	equal(t, "backends", len(backendIDs(r.balancer(s))), 4)
}

var ipv6BackendsFlag = values{"enable-ipv6-for-nodebalancer-backends": "true"}

func TestIPv6Backends(t *testing.T) {
	for name, tc := range map[string]struct {
		flags, annotations values
		vpc, wantIPv6      bool
	}{
		"by annotation":       {annotations: values{"enable-ipv6-backends": "true"}, wantIPv6: true},
		"by flag":             {flags: ipv6BackendsFlag, wantIPv6: true},
		"by flag, with a VPC": {flags: ipv6BackendsFlag, vpc: true, wantIPv6: true},
		"premium": {
			annotations: values{"enable-ipv6-backends": "true", "nodebalancer-type": "premium_40gb"}, wantIPv6: true,
		},
		"annotation over flag": {flags: ipv6BackendsFlag, annotations: values{"enable-ipv6-backends": "false"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			if r.setFlags(tc.flags); tc.vpc {
				r.useVPC()
			}
			s := r.service("web", tc.annotations)
			s.Families = dualStack
			r.settle(s)
			equal(t, "the backend is IPv6", r.backend(s) == r.servers["node-a"].PublicIPv6, tc.wantIPv6)
			r.WaitReply(r.url(s, 80), "node-a")
			r.steady(s)
		})
	}
}

func TestIPv6BackendAddresses(t *testing.T) {
	r := newRig(t)
	r.nodes[0].Annotations = values{"node.k8s.linode.com/public-ipv6": "2001:db8:7::1/128"}
	r.addNode("node-b", func(s *sim.Server) { s.PublicIPv6 = netip.Addr{} })
	s := r.service("web", values{"enable-ipv6-backends": "true"})
	r.warned(r.ensure(s), "node-b: its Linode has no public IPv6")
	equal(t, "backend", r.backend(s), netip.MustParseAddr("2001:db8:7::1"))
}

func TestTheFlagMovesOnlyBalancersThatCanSwitchToIPv6(t *testing.T) {
	r := newRig(t)
	r.useVPC()
	fixed, free := r.service("fixed", nil), r.service("free", nil)
	r.settle(fixed)
	r.settle(free)
	r.cloud.Edit(func(state *cloud.State) { state.NodeBalancer(free.id()).Connectivity = "ipv6_and_vpc" })
	inVPC := r.backend(fixed)

	r.setFlags(ipv6BackendsFlag)
	r.warned(r.settle(fixed), "cannot change to public IPv6")
	equal(t, "backend of the fixed one", r.backend(fixed), inVPC)
	r.settle(free)
	equal(t, "backend of the free one", r.backend(free), r.servers["node-a"].PublicIPv6)
	equal(t, "it keeps its VPC", len(r.balancer(free).VPCs), 1)

	r.setFlags(nil)
	r.settle(free)
	equal(t, "backend after the way back", r.backend(free), inVPC)
}

func TestOverTheLimitASubsetServes(t *testing.T) {
	r := newRigWith(t, simtest.NewWith(t, sim.Options{NoTraffic: true}), cloud.Options{})
	s := r.service("web", nil)
	r.cloud.Edit(func(state *cloud.State) {
		for i := range 1005 {
			ip := netip.AddrFrom4([4]byte{192, 168, 200 + byte(i/250), 1 + byte(i%250)})
			state.Instances = append(state.Instances,
				&cloud.Instance{Meta: cloud.Meta{ID: 5000 + i}, Region: region, PrivateIPv4: ip})
			s.Targets = append(s.Targets,
				&regions.Node{Name: fmt.Sprintf("pool-%04d", i), ProviderID: fmt.Sprint("linode://", 5000+i)})
		}
	})
	r.warned(r.ensure(s), "takes 1000 targets")
	gone := r.balancer(s).Configs[0].Nodes[0].Label
	s.Targets = slices.DeleteFunc(s.Targets, func(n *regions.Node) bool { return n.Name == gone })
	equal(t, "targets", r.ensure(s).Targets, 1000)
	r.steady(s)
}

func TestAJoiningNodeTakesNoTrafficUntilItIsUp(t *testing.T) {
	r := newRig(t)
	s := r.service("web", nil, tcp80)
	s.Published = true
	r.settle(s)
	modes := func() (all []string) {
		for _, n := range r.balancer(s).Configs[0].Nodes {
			all = append(all, n.Mode)
		}
		return all
	}

	server := r.NewServer("linode", "node-b", region)
	r.must(r.cloud.AddServer(server))
	s.Targets = append(s.Targets,
		&regions.Node{Name: server.Name, ProviderID: server.ProviderID, Region: s.Targets[0].Region})
	equal(t, "settling", r.ensure(s).Settling, true)
	equal(t, "modes", modes(), []string{"accept", "backup"})
	r.steady(s)

	r.Backend(server, int(tcp80.NodePort))
	equal(t, "settling", r.settle(s).Settling, false)
	equal(t, "modes", modes(), []string{"accept", "accept"})
	r.steady(s)
}
