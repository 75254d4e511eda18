package lab

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/azure"
)

const everyone = "0.0.0.0/0"

// sourceReaders return the sources that the cloud's rules allow to reach a port, by kind of balancer.
var sourceReaders = map[string]func(*Lab, Balancer, sim.Port) []string{
	"gcp": (*Lab).gcpSources, "azure": (*Lab).azureSources, Classic: (*Lab).classicSources,
}

// checkSources finds a source range that is missing, or that has outlived an edit.
func (l *Lab) checkSources(b Balancer, want []string) error {
	read := sourceReaders[b.Kind]
	if read == nil {
		return nil
	}
	if len(want) == 0 {
		want = []string{everyone}
	}
	for _, p := range b.Ports {
		if have := slices.Sorted(slices.Values(read(l, b, p))); !slices.Equal(have, want) {
			return fmt.Errorf("port %d admits %v, want %v", p.Port, have, want)
		}
	}
	return nil
}

func (l *Lab) gcpSources(b Balancer, p sim.Port) (sources []string) {
	if found := l.GCP.State().Balancer(b.ID); found != nil {
		for _, f := range found.Firewalls {
			if len(f.Allowed) > 0 && slices.Contains(f.Allowed[0].Ports, strconv.Itoa(p.Port)) {
				sources = append(sources, f.SourceRanges...)
			}
		}
	}
	return sources
}

func (l *Lab) azureSources(b Balancer, p sim.Port) (sources []string) {
	for _, r := range azure.Find(l.Azure.State().SecurityGroups, azure.DefaultSecurityGroup(b.Region)).Rules {
		port := strconv.Itoa(p.TargetPort)
		covers := r.DestinationPort == port || slices.Contains(r.DestinationPorts, port)
		if r.Access == "Allow" && r.Source != "AzureLoadBalancer" && covers {
			single := strings.Replace(r.Source, "Internet", everyone, 1)
			sources = slices.Concat(sources, r.Sources, strings.Fields(single))
		}
	}
	return sources
}

func (l *Lab) classicSources(b Balancer, p sim.Port) (sources []string) {
	attached := l.classic(b).Groups
	for _, g := range l.AWS.Region(b.Region).State().SecurityGroups {
		for _, r := range g.Rules {
			if slices.Contains(attached, g.ID) && r.Protocol == "tcp" && r.FromPort <= p.Port && p.Port <= r.ToPort {
				sources = append(sources, r.CIDR.String())
			}
		}
	}
	return sources
}
