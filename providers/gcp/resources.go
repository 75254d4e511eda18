package gcp

import (
	"cmp"
	"maps"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/providers"
)

// The API's collections.
const (
	kindAddresses = "addresses"
	kindChecks    = "healthChecks"
	kindFirewalls = "firewalls"
	kindGroups    = "networkEndpointGroups"
	kindInstances = "instances"
	kindRules     = "forwardingRules"
	kindServices  = "backendServices"
)

// link is the path of a resource or a collection, such as projects/P/regions/R/addresses/NAME. In JSON it is a URL.
type link string

func (l link) MarshalText() ([]byte, error) {
	return []byte("https://www.googleapis.com" + apiPath + string(l)), nil
}

func (l *link) UnmarshalText(text []byte) error {
	*l = link(text[max(0, strings.Index(string(text), "projects/")):])
	return nil
}

func (l link) join(segments ...string) link {
	for _, s := range segments {
		l += link("/" + url.PathEscape(s))
	}
	return l
}

func (l link) parent() link { return link(path.Dir(string(l))) }

func (l link) name() string { return path.Base(string(l)) }

// scope returns the name of a resource's region or zone.
func (l link) scope() string { return l.parent().parent().name() }

// project returns the link of a global resource's project.
func (l link) project() link { return l.parent().parent().parent() }

// String names a resource in messages, as in firewalls/NAME.
func (l link) String() string { return l.parent().name() + "/" + l.name() }

// meta is what all resources have.
type meta struct {
	Name string `json:"name,omitempty"`
	Tags tags   `json:"description,omitempty"`
	Link link   `json:"selfLink,omitempty"`
}

// resource is any of the API's resources.
type resource interface {
	head() meta
	// keys are what a store finds the resource by.
	keys() []string
}

func (m meta) head() meta { return m }

func (m meta) keys() []string {
	owner, ok := providers.OwnerOf(m.Tags)
	if !ok {
		return nil
	}
	return []string{owner.Name(""), clusterKey(owner.Cluster)}
}

func clusterKey(cluster string) string {
	key, value := providers.ClusterTag(cluster)
	return key + "=" + value
}

// partOf reports whether spanlb made the resource for the owner, in any install. The name counts too, since a person's
// copy of a resource has its description.
func (m meta) partOf(owner providers.Owner) bool {
	found, ok := providers.OwnerOf(m.Tags)
	return ok && found.Key() == owner.Key() && strings.HasPrefix(m.Name, owner.Name("")+"-")
}

// family is an IP family, in the spelling of Kubernetes.
type family string

const (
	ipv4 family = "IPv4"
	ipv6 family = "IPv6"
)

var families = []family{ipv4, ipv6}

func familyOf(ip netip.Addr) family {
	if ip.Is6() {
		return ipv6
	}
	return ipv4
}

func familiesOf(spec providers.Spec) (all []family) {
	for _, f := range spec.Families {
		all = append(all, family(f))
	}
	if len(all) == 0 {
		return []family{ipv4}
	}
	return all
}

func (f family) lower() string { return strings.ToLower(string(f)) }

// scheme says whether a balancer or an address is public.
type scheme string

const (
	external scheme = "EXTERNAL"
	internal scheme = "INTERNAL"
)

func schemeOf(spec providers.Spec) scheme {
	if spec.Internal {
		return internal
	}
	return external
}

// prefixOf reads an address or a range. It returns the zero value for anything else.
func prefixOf(text string) netip.Prefix {
	prefix, _ := providers.CIDR().Parse(text)
	return prefix
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }

// where returns the items that pass a test.
func where[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}

// first returns the first item that passes a test, or nil.
func first[T any](items []T, test func(T) bool) *T {
	if i := slices.IndexFunc(items, test); i >= 0 {
		return &items[i]
	}
	return nil
}
