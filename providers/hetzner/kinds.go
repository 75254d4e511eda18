package hetzner

import (
	"errors"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/spanlb/spanlb/providers"
)

// maxName leaves room, within Hetzner's 128 characters, for a location and a generation.
const maxName = 100

// refined returns kind with a new name, and with a function that validates or normalizes each parsed value.
func refined[T any](name string, kind providers.Kind[T], refine func(T) (T, error)) providers.Kind[T] {
	return providers.Kind[T]{Name: name, Format: kind.Format, Parse: func(s string) (T, error) {
		v, err := kind.Parse(s)
		if err != nil {
			return v, err
		}
		return refine(v)
	}}
}

func errorUnless(ok bool, problem string) error {
	if ok {
		return nil
	}
	return errors.New(problem)
}

func matching(name, pattern string) providers.Kind[string] {
	re := regexp.MustCompile("^(?:" + pattern + ")$")
	return refined(name, providers.Text(255), func(s string) (string, error) {
		return s, errorUnless(re.MatchString(s), "wrong form")
	})
}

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
	return refined("a location such as nbg1", matching("", `[A-Za-z]{3}[0-9]{0,2}`), func(s string) (string, error) {
		return strings.ToLower(s), nil
	})
}

func domainName(wildcard bool) providers.Kind[string] {
	return refined("a domain name", providers.Text(254), func(s string) (string, error) {
		s = strings.TrimSuffix(strings.ToLower(s), ".")
		bare := s
		if wildcard {
			bare = strings.TrimPrefix(s, "*.")
		}
		return s, errorUnless(len(validation.IsDNS1123Subdomain(bare)) == 0, "not a domain name")
	})
}

func labelSelector() providers.Kind[string] {
	return refined("a label selector", providers.Text(4096), func(s string) (string, error) {
		s = strings.TrimSpace(strings.TrimSuffix(s, ","))
		if _, err := labels.Parse(s); err != nil {
			return "", err
		}
		return s, errorUnless(s != "" && !strings.HasSuffix(s, ","), "an empty requirement")
	})
}

func ipv4Address() providers.Kind[netip.Addr] {
	return refined("an IPv4 address", providers.IP(), func(ip netip.Addr) (netip.Addr, error) {
		return ip, errorUnless(ip.Is4(), "not IPv4")
	})
}

func ipv4Network() providers.Kind[netip.Prefix] {
	return refined("an IPv4 CIDR", providers.CIDR(), func(p netip.Prefix) (netip.Prefix, error) {
		return p, errorUnless(p.Addr().Is4(), "not IPv4")
	})
}

// primaryIPList checks the IP family only of entries that are addresses. A name's family is checked once it is
// resolved.
func primaryIPList() providers.Kind[[]string] {
	const name = "a comma-separated list of names or addresses, at most one IPv4 and one IPv6"
	return refined(name, providers.List(providers.Text(255)), func(items []string) ([]string, error) {
		if items = slices.Compact(items); len(items) < 2 {
			return items, nil
		}
		a, isAddress := primaryPrefix(items[0])
		b, isAddressToo := primaryPrefix(items[1])
		sameFamily := isAddress && isAddressToo && a.Addr().Is4() == b.Addr().Is4()
		return items, errorUnless(len(items) == 2 && !sameFamily, "more than one of a family")
	})
}
