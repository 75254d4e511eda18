package hetzner

import (
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/kinds"
)

// maxName leaves room, within Hetzner's 128 characters, for a location and a generation.
const maxName = 100

func matching(name, pattern string) providers.Kind[string] { return kinds.Matching(name, 255, pattern) }

func cookieName() providers.Kind[string] {
	return matching("a cookie name of at most 100 characters", "[A-Za-z0-9!#$%&'*+.^_`|~-]{1,100}")
}

func hostHeader() providers.Kind[string] {
	return matching("a host name", `[A-Za-z0-9._:\[\]-]{1,128}`)
}

func urlPath() providers.Kind[string] {
	return matching("a path that begins with / and has no spaces", `/[!-~]*`)
}

func statusCode() providers.Kind[string] {
	return matching("a status code, in which ? stands for one digit and * for several",
		`[1-5?][0-9?]{2}|([1-5?][0-9?]?)?\*`)
}

func locationName() providers.Kind[string] {
	return kinds.Refine(matching("", `[A-Za-z]{3}[0-9]{0,2}`), "a location such as nbg1",
		func(s string) (string, error) {
			return strings.ToLower(s), nil
		})
}

func domainName(wildcard bool) providers.Kind[string] {
	return kinds.Refine(providers.Text(254), "a domain name", func(s string) (string, error) {
		s = strings.TrimSuffix(strings.ToLower(s), ".")
		bare := s
		if wildcard {
			bare = strings.TrimPrefix(s, "*.")
		}
		return s, kinds.Require(len(validation.IsDNS1123Subdomain(bare)) == 0, "not a domain name")
	})
}

func labelSelector() providers.Kind[string] {
	return kinds.Refine(providers.Text(4096), "a label selector", func(s string) (string, error) {
		s = strings.TrimSpace(strings.TrimSuffix(s, ","))
		if _, err := labels.Parse(s); err != nil {
			return "", err
		}
		return s, kinds.Require(s != "" && !strings.HasSuffix(s, ","), "an empty requirement")
	})
}

func ipv4Network() providers.Kind[netip.Prefix] {
	return kinds.Refine(providers.CIDR(), "an IPv4 CIDR", func(p netip.Prefix) (netip.Prefix, error) {
		return p, kinds.Require(p.Addr().Is4(), "not IPv4")
	})
}

// primaryIPList checks the IP family only of entries that are addresses. A name's family is checked once it is
// resolved.
func primaryIPList() providers.Kind[[]string] {
	const name = "a comma-separated list of names or addresses, at most one IPv4 and one IPv6"
	return kinds.Refine(providers.List(providers.Text(255)), name, func(items []string) ([]string, error) {
		if items = slices.Compact(items); len(items) < 2 {
			return items, nil
		}
		a, isAddress := primaryPrefix(items[0])
		b, isAddressToo := primaryPrefix(items[1])
		sameFamily := isAddress && isAddressToo && a.Addr().Is4() == b.Addr().Is4()
		return items, kinds.Require(len(items) == 2 && !sameFamily, "more than one of a family")
	})
}
