package providers

import (
	"maps"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/regions"
)

// RosterPrefix begins the tags that record which Services are on a shared balancer.
const RosterPrefix = TagPrefix + "m-"

// RosterTag returns the key of the tag that records the owner's Service on a shared balancer.
func (o Owner) RosterTag() string { return RosterPrefix + hash(o.Namespace+"/"+o.Service) }

// MemberOutcome is what Ensure saw of one member's ports.
type MemberOutcome struct {
	// Outcome has only the fields about targets and access, and the member's own Warnings.
	Outcome
	// Err is an error that concerns no other member, such as a certificate that is not found. Ensure does not return
	// it, and serves the other members all the same.
	Err error
}

// Combine returns the spec of the balancer that the members share. Its ports and nodes are those of all members. The
// settings of the whole balancer are the first member's. The remaining fields are set only in Members.
func (i Info) Combine(owner Owner, members []Spec) Spec {
	first := members[0]
	whole := Spec{
		Owner: owner, Members: members, Internal: first.Internal, Families: first.Families,
		Addresses: first.Addresses, Reserved: first.Reserved, Options: maps.Clone(first.Options),
	}
	maps.DeleteFunc(whole.Options, func(key, _ string) bool {
		declared, _ := i.Annotations.Find(key)
		return declared.PerService
	})
	for _, m := range members {
		whole.Ports, whole.Published = append(whole.Ports, m.Ports...), whole.Published || m.Published
		whole.WatchHealth = whole.WatchHealth || m.WatchHealth
	}
	union := func(of func(*Spec) []*regions.Node) []*regions.Node {
		all := map[*regions.Node]bool{}
		for m := range members {
			for _, n := range of(&members[m]) {
				all[n] = true
			}
		}
		byName := func(a, b *regions.Node) int { return strings.Compare(a.Name, b.Name) }
		return slices.SortedFunc(maps.Keys(all), byName)
	}
	whole.Targets = union(func(m *Spec) []*regions.Node { return m.Targets })
	whole.Standby = union(func(m *Spec) []*regions.Node { return m.Standby })
	whole.Unplaced = union(func(m *Spec) []*regions.Node { return m.Unplaced })
	return whole
}
