package cli

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/dnsname"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
)

// parseClientRanges reads the values of --dns-client-ranges, which pflag has cut at every comma.
func parseClientRanges(pieces []string) (ranges []dnsname.ClientRange, _ error) {
	var entries []string
	for _, piece := range pieces {
		switch last := len(entries) - 1; {
		case strings.TrimSpace(piece) == "":
		case last >= 0 && !strings.ContainsAny(piece, "=/"):
			entries[last] += "," + piece // A longitude.
		default:
			entries = append(entries, piece)
		}
	}
	var clouds []providers.Info
	for _, p := range drivers() {
		clouds = append(clouds, p.Info())
	}
	seen := map[netip.Prefix]bool{}
	for _, entry := range entries {
		r, err := parseClientRange(entry, clouds)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", entry, err)
		}
		if seen[r.Clients] {
			return nil, fmt.Errorf("%s is there twice; give each range one place", r.Clients)
		}
		seen[r.Clients], ranges = true, append(ranges, r)
	}
	return ranges, nil
}

func parseClientRange(entry string, clouds []providers.Info) (r dnsname.ClientRange, err error) {
	clients, place, _ := strings.Cut(entry, "=")
	if r.Clients, err = parseDNSRange(clients); err != nil {
		return r, err
	}
	if r.Clients.Addr().Is4In6() { // As some logs write IPv4 addresses.
		r.Clients = netip.PrefixFrom(r.Clients.Addr().Unmap(), r.Clients.Bits()-96)
	}
	if strings.Contains(place, ",") {
		at, err := regions.ParseCoordinates(place)
		return dnsname.ClientRange{Clients: r.Clients, At: &at}, err
	}
	r.Region.Provider, r.Region.Name, _ = strings.Cut(strings.ToLower(strings.TrimSpace(place)), "/")
	i := slices.IndexFunc(clouds, func(c providers.Info) bool { return c.Name == r.Region.Provider })
	if i < 0 || r.Region.Name == "" || strings.ContainsAny(r.Region.Name, "/= \t\n") {
		return r, fmt.Errorf("want a known provider and a region, as in %s=hetzner/nbg1, or coordinates, as in "+
			"%[1]s=53.27,-9.05, and commas between ranges", r.Clients)
	}
	if at, ok := clouds[i].Coordinates[r.Region.Name]; ok {
		r.At = &at
	}
	return r, nil
}
