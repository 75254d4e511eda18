package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spanlb/spanlb/orchestrator/internal/command/snapshot"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
)

const lookupTimeout = 10 * time.Second

// zone asks a resolver, as a client would.
func (c *checker) zone(ctx context.Context) {
	sample, _ := c.Catalog.Zone.Hostname("a", "b") // NewZone has checked that these fit.
	if sample == "" {
		c.add("dns", "zone", OK, "there is no --zone, so Services get no name", "")
		return
	}
	// Any of the three names from <cluster>.<region>.<zone> up may be delegated.
	labels := strings.Split(sample, ".")
	zone := strings.Join(labels[4:], ".")
	var delegation string
	var failure error
	for i := 2; i <= 4 && delegation == ""; i++ {
		delegation, failure = c.nameServers(ctx, strings.Join(labels[i:], "."))
	}
	resolves := c.publishedName(ctx, zone)
	switch {
	case delegation != "":
		c.add("dns", "delegation", OK, delegation, "")
	case resolves:
		c.add("dns", "delegation", OK, zone+" has no NS records of its own, and its names resolve", "")
	case isNotFound(failure):
		c.add("dns", "delegation", Fail, zone+" has no NS records",
			"add NS records for it in the parent zone that point to spanlb's DNS server, or have external-dns serve it")
	default:
		c.add("dns", "delegation", Fail, "looking up the NS records of "+zone+" failed: "+lookupError(failure),
			"check that the delegated servers answer on port 53, UDP and TCP, or ask another resolver with --resolver")
	}
}

func (c *checker) nameServers(ctx context.Context, name string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	records, err := c.Resolver.LookupNS(ctx, name+".")
	if len(records) == 0 {
		return "", err
	}
	var hosts []string
	for _, r := range records {
		hosts = append(hosts, strings.TrimSuffix(r.Host, "."))
	}
	slices.Sort(hosts)
	return name + " is served by " + decide.Some(hosts), nil
}

// publishedName resolves one Service's name, and reports whether it leads to
// that Service's balancers.
func (c *checker) publishedName(ctx context.Context, zone string) bool {
	for _, key := range slices.SortedFunc(maps.Keys(c.Balancers), snapshot.Compare) {
		var name string
		var own []string
		for _, rb := range c.Balancers[key] {
			// Resolvers often filter private addresses out.
			if rb.Status.Phase.InDNS() && !rb.Spec.Settings.Internal {
				name = rb.Spec.DNS.Hostname
			}
			for _, a := range rb.Status.Addresses {
				own = append(own, a.IP)
			}
		}
		if strings.HasSuffix(name, "."+zone) {
			return c.resolve(ctx, name, own)
		}
	}
	return false
}

func (c *checker) resolve(ctx context.Context, name string, own []string) bool {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	answer, err := c.Resolver.LookupNetIP(ctx, "ip", name+".")
	stray := slices.IndexFunc(answer, func(a netip.Addr) bool { return !slices.Contains(own, a.Unmap().String()) })
	switch {
	case err != nil:
		c.add("dns", "name", Fail, name+" is published, but does not resolve: "+lookupError(err),
			"check the delegation, and that the controller has --dns-listen or --external-dns")
	case stray >= 0:
		c.add("dns", "name", Fail,
			fmt.Sprintf("%s resolves to %s, which is none of its balancers", name, answer[stray].Unmap()),
			"look for a wildcard, an old record or a stale secondary")
	default:
		c.add("dns", "name", OK, name+" resolves to its balancers", "")
	}
	return err == nil && stray < 0
}

func isNotFound(err error) bool {
	e, ok := errors.AsType[*net.DNSError](err)
	return err == nil || ok && e.IsNotFound
}

// lookupError omits the server from the message, because net.Resolver names the wrong one when Dial is overridden.
func lookupError(err error) string {
	if e, ok := errors.AsType[*net.DNSError](err); ok {
		return e.Err
	}
	return err.Error()
}
