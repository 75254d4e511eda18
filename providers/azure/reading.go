package azure

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func (provider) Read(options providers.Options, ports []v1alpha1.Port) (r providers.Reading, _ error) {
	if internal, ok := optInternal.Lookup(options); ok {
		r.Demands = append(r.Demands, providers.Demand{Key: optInternal.Key, Internal: &internal})
	}
	if ranges, ok := optRanges.Lookup(options); ok {
		r.Demands = append(r.Demands, providers.Demand{Key: optRanges.Key, SourceRanges: ranges})
	}
	if _, ok := optServiceTags.Lookup(options); ok {
		r.Demands = append(r.Demands, providers.Demand{Key: optServiceTags.Key, Firewalled: true})
	}
	if name, ok := optSubnet.Lookup(options); ok {
		r.Uses.Subnets = []string{name}
	}
	for _, f := range families {
		// Grants are checked against the address that each of these resolves to.
		if ip, ok := optAddress[f].Lookup(options); ok {
			r.Addresses = append(r.Addresses, v1alpha1.AddressRequest{Value: ip.String(), Required: true})
		}
		if name, ok := optIPName[f].Lookup(options); ok {
			if group, ok := optIPGroup.Lookup(options); ok {
				name = group + "/" + name
			}
			r.Addresses = append(r.Addresses, v1alpha1.AddressRequest{Value: name, Required: true})
		}
		if id, ok := optIPPrefix[f].Lookup(options); ok {
			r.Uses.Addresses = append(r.Uses.Addresses, id)
		}
	}
	perPort, err := portOptions(options)
	for _, number := range sortedKeys(perPort) {
		if !slices.ContainsFunc(ports, func(p v1alpha1.Port) bool { return p.Port == number }) {
			r.Warnings = append(r.Warnings, providers.Problemf(providers.ReasonInvalidAnnotation,
				"the annotations %s%d_* have no effect: the Service has no such port", portPrefix, number))
		}
	}
	return r, err
}

// portOptions returns the valid values of portSettings for each port, and an error for the first that is not valid.
func portOptions(options providers.Options) (all map[int32]providers.Options, err error) {
	all = map[int32]providers.Options{}
	values := optPerPort.All(options)
	for _, suffix := range sortedKeys(values) {
		text, setting, _ := strings.Cut(suffix, "_")
		number, _ := strconv.ParseUint(text, 10, 16)
		d, known := portSettings.Find(setting)
		if !known || number == 0 {
			err = cmp.Or(err, providers.NeedsUser(providers.ReasonInvalidAnnotation, "%s%s is not known; want %s. %s",
				portPrefix, suffix, optPerPort.Key, optPerPort.Help))
			continue
		}
		clean, bad := d.Clean(values[suffix])
		if bad != nil {
			err = cmp.Or(err, providers.NeedsUser(providers.ReasonInvalidAnnotation,
				"%s%s: bad value %.100q: %v; want %s", portPrefix, suffix, values[suffix], bad, d.Type))
			continue
		}
		if all[int32(number)] == nil {
			all[int32(number)] = providers.Options{}
		}
		all[int32(number)][setting] = clean
	}
	return all, err
}
