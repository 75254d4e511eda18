package fakecloud

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func (d *driver) Ensure(ctx context.Context, spec providers.Spec) (out providers.Outcome, err error) {
	defer d.cloud.enter(spec.Owner)()
	all, b, err := d.find(ctx, spec)
	if err == nil && b == nil && spec.Mode == providers.Serve {
		b, err = start(spec, all)
	}
	if b == nil {
		return out, err
	}
	write := func(operation string, want Balancer) error {
		if reflect.DeepEqual(want, *b) {
			return nil
		}
		answer, err := d.send(ctx, operation, want)
		if err == nil {
			*b, out.Changes = answer.Balancers[0], append(out.Changes, operation)
		}
		return err
	}
	want := *b
	want.Tags, want.Targets = spec.Owner.Tags(), nil
	if spec.Mode == providers.Preserve || spec.Mode == providers.Close && describe(*b).Preserved {
		want.Tags[providers.PreservedTag] = "true"
	}
	if spec.Mode == providers.Serve {
		want.Access, want.Targets, want.Ports = accessOf(spec), d.targets(spec, *b, &out), map[int32]int32{}
		for _, port := range spec.Ports {
			want.Ports[port.Port] = port.NodePort
		}
	}
	if b.ID == "" {
		if err := write("create", want); err != nil {
			return providers.Outcome{}, err
		}
	} else {
		restricted := *b
		restricted.Access = want.Access
		// Like a real driver, it keeps the targets current even if it cannot restrict access.
		if err = write("restrict", restricted); err == nil || providers.AsError(err).Kind == providers.KindNeedsUser && !spec.KeepClosed {
			rest := want
			rest.Access = b.Access
			err = cmp.Or(err, write("update", rest))
		}
	}
	out.Balancer, out.Targets, out.Healthy = describe(*b), len(b.Targets), len(b.Healthy)
	out.AccessApplied = reflect.DeepEqual(b.Access, want.Access)
	out.Holds = slices.DeleteFunc(slices.Clone(spec.Reserved), func(r providers.Reservation) bool { return !r.Prefix.Contains(b.Address) })
	return out, err
}

// start returns the balancer to adopt, or else the beginnings of a new one.
func start(spec providers.Spec, all []Balancer) (*Balancer, error) {
	for _, name := range spec.Adopt {
		switch i := slices.IndexFunc(all, func(b Balancer) bool { return b.ID == name || b.Name == name }); {
		case i < 0 || describe(all[i]).Owner != (providers.Owner{}):
			return nil, providers.NeedsUser(providers.ReasonAdoptionFailed, "there is no balancer %q to adopt", name)
		case all[i].Region == spec.Owner.Region:
			return &all[i], nil
		}
	}
	b := &Balancer{Name: spec.Owner.Name(""), Region: spec.Owner.Region}
	for _, r := range spec.Reserved {
		b.Address = r.Prefix.Addr()
	}
	for _, other := range all {
		switch {
		case other.Name == b.Name:
			return nil, spec.Owner.Admit(other.Tags)
		case other.Address == b.Address && other.Region == b.Region:
			return nil, providers.NeedsUser(providers.ReasonAddressUnavailable, "%s is in use", b.Address)
		}
	}
	return b, nil
}

func accessOf(spec providers.Spec) v1alpha1.Access {
	texts := func(ranges []netip.Prefix) (all []string) {
		for _, r := range ranges {
			all = append(all, r.String())
		}
		return all
	}
	return v1alpha1.Access{Internal: spec.Internal, SourceRanges: texts(spec.SourceRanges), DeniedRanges: texts(spec.DeniedRanges)}
}

// targets follows the rules of providers.Spec.
func (d *driver) targets(spec providers.Spec, b Balancer, out *providers.Outcome) []string {
	want, healthy := map[string]bool{}, false
	for _, n := range spec.Targets {
		if !strings.HasPrefix(n.ProviderID, d.cloud.name+"://") {
			out.Warnings = append(out.Warnings, providers.Problemf(providers.ReasonNodeSkipped, "%s is no server of the cloud", n.Name))
			continue
		}
		want[n.Name], healthy = true, healthy || slices.Contains(b.Healthy, n.Name)
	}
	add := func(nodes []*regions.Node, onlyPresent bool) (added int) {
		for _, n := range nodes {
			if !want[n.Name] && (!onlyPresent || slices.Contains(b.Targets, n.Name)) {
				want[n.Name] = true
				added++
			}
		}
		return added
	}
	if out.Unplaced = add(spec.Unplaced, true); !healthy {
		out.Standby = add(spec.Standby, true)
	}
	if len(want) == 0 && spec.Published {
		out.Standby = add(spec.Standby, false)
	}
	return slices.Sorted(maps.Keys(want))
}
