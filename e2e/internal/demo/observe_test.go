package demo

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

func TestARegionCountsOnlyIfItReallyServes(t *testing.T) {
	node := Nodes()[0]
	answered := []netip.Addr{netip.MustParseAddr("127.9.1.1"), netip.MustParseAddr("127.9.1.2")}
	good := func() sim.Balancer {
		return sim.Balancer{
			Provider: node.Provider, Region: node.Region, Addresses: []string{"127.9.1.2"},
			Targets: []string{node.Name}, Healthy: []string{node.Name},
		}
	}
	own, err := servedBy(node, []sim.Balancer{good()}, answered)
	if err != nil || len(own) != 1 || own[0] != answered[1] {
		t.Errorf("got %v, %v", own, err)
	}
	for want, spoil := range map[string]func(*sim.Balancer){
		"has no balancer": func(b *sim.Balancer) { b.Region = "hel1" },
		"stranger":        func(b *sim.Balancer) { b.Targets = append(b.Targets, "stranger") },
		"[] are healthy":  func(b *sim.Balancer) { b.Healthy = nil },
		"leaves out":      func(b *sim.Balancer) { b.Addresses = []string{"127.9.1.3"} },
	} {
		b := good()
		spoil(&b)
		if _, err := servedBy(node, []sim.Balancer{b}, answered); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}
