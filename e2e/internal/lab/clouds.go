package lab

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/providers"
)

// Place is where a Service has, or should have, one balancer.
type Place struct{ Service, Provider, Region string }

// Balancer is a cloud balancer that is tagged as this cluster's.
type Balancer struct {
	sim.Balancer
	Place Place
	Owner providers.Owner
}

// Balancers lists the cluster's balancers, whatever faults are on.
func (l *Lab) Balancers() []Balancer {
	var own []Balancer
	for _, b := range l.Sandbox.Balancers() {
		if owner, ok := providers.OwnerOf(sandbox.Tags(b)); ok && owner.Cluster == sandbox.ClusterID {
			own = append(own, Balancer{b, Place{owner.Service, b.Provider, b.Region}, owner})
		}
	}
	return own
}

// ForeignName is in the name of every cloud resource that a test creates on behalf of someone other
// than spanlb.
const ForeignName = "foreign"

// Leftovers is [sandbox.Clouds.Leftovers], with AWS's unused target groups, security groups and rules.
func (l *Lab) Leftovers() []string {
	left := l.Sandbox.Leftovers()
	for _, region := range Regions["aws"] {
		l.AWS.Region(region).Edit(func(s *aws.State) { left = append(left, unusedInAWS(s)...) })
	}
	return slices.DeleteFunc(left, func(part string) bool { return strings.Contains(part, ForeignName) })
}

func unusedInAWS(s *aws.State) (left []string) {
	used := map[string]bool{}
	for _, b := range s.LoadBalancers {
		for _, group := range b.Groups {
			used[group] = true
		}
	}
	for _, listener := range s.Listeners {
		for _, f := range listener.Forward {
			used[f.TargetGroup] = true
		}
	}
	for _, g := range s.TargetGroups {
		if !used[g.ID] {
			left = append(left, "AWS target group "+g.Name)
		}
	}
	for _, g := range s.SecurityGroups {
		if !g.Seeded && !used[g.ID] {
			left = append(left, "AWS security group "+g.Name)
		}
		for _, r := range g.Rules {
			if g.Seeded && !r.Seeded && !used[r.Group] {
				left = append(left, fmt.Sprintf("AWS rule %s in %s", r.Permission, g.Name))
			}
		}
	}
	return left
}
