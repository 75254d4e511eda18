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
func (e *exam) zone(ctx context.Context) {
	sample, _ := e.Catalog.Zone.Hostname("a", "b") // A zone has room for these.
	if sample == "" {
		e.add("dns", "zone", OK, "there is no --zone, so Services get no name", "")
		return
	}
	// Any of the three names from <cluster>.<region>.<zone> up may be delegated.
	labels := strings.Split(sample, ".")
	zone := strings.Join(labels[4:], ".")
	var delegation string
	var trouble error
	for i := 2; i <= 4 && delegation == ""; i++ {
		delegation, trouble = e.nameServers(ctx, strings.Join(labels[i:], "."))
	}
	resolves := e.publishedName(ctx, zone)
	switch {
	case delegation != "":
		e.add("dns", "delegation", OK, delegation, "")
	case resolves:
		e.add("dns", "delegation", OK, zone+" has no NS records of its own, and its names resolve", "")
	case isNotFound(trouble):
		e.add("dns", "delegation", Fail, zone+" has no NS records", "add NS records for it in the parent zone that point to spanlb's DNS server, or have external-dns serve it")
	default:
		e.add("dns", "delegation", Fail, "looking up the NS records of "+zone+" failed: "+why(trouble), "check that the delegated servers answer on port 53, UDP and TCP, or ask another resolver with --resolver")
	}
}

func (e *exam) nameServers(ctx context.Context, name string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	records, err := e.Resolver.LookupNS(ctx, name+".")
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
func (e *exam) publishedName(ctx context.Context, zone string) bool {
	for _, key := range slices.SortedFunc(maps.Keys(e.Balancers), snapshot.Compare) {
		var name string
		var own []string
		for _, rb := range e.Balancers[key] {
			// Resolvers often filter private addresses out.
			if rb.Status.Phase.InDNS() && !rb.Spec.Settings.Internal {
				name = rb.Spec.DNS.Hostname
			}
			for _, a := range rb.Status.Addresses {
				own = append(own, a.IP)
			}
		}
		if strings.HasSuffix(name, "."+zone) {
			return e.resolve(ctx, name, own)
		}
	}
	return false
}

func (e *exam) resolve(ctx context.Context, name string, own []string) bool {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	answer, err := e.Resolver.LookupNetIP(ctx, "ip", name+".")
	stray := slices.IndexFunc(answer, func(a netip.Addr) bool { return !slices.Contains(own, a.Unmap().String()) })
	switch {
	case err != nil:
		e.add("dns", "name", Fail, name+" is published, but does not resolve: "+why(err), "check the delegation, and that the controller has --dns-listen or --external-dns")
	case stray >= 0:
		e.add("dns", "name", Fail, fmt.Sprintf("%s resolves to %s, which is none of its balancers", name, answer[stray].Unmap()), "look for a wildcard, an old record or a stale secondary")
	default:
		e.add("dns", "name", OK, name+" resolves to its balancers", "")
	}
	return err == nil && stray < 0
}

func isNotFound(err error) bool {
	e, ok := errors.AsType[*net.DNSError](err)
	return err == nil || ok && e.IsNotFound
}

// why leaves out the server, which the resolver names wrongly when it is given one.
func why(err error) string {
	if e, ok := errors.AsType[*net.DNSError](err); ok {
		return e.Err
	}
	return err.Error()
}
