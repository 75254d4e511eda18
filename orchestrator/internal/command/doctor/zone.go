package doctor

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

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
	var tried []string
	for i := 2; i <= 4 && delegation == ""; i++ {
		name := strings.Join(labels[i:], ".")
		delegation, failure = c.nameServers(ctx, name)
		tried = append(tried, name)
	}
	names := c.publishedNames(ctx, zone)
	resolves := slices.ContainsFunc(names, (*lookup).resolves)
	inParent := delegation == "" && isNotFound(failure) && c.usesExternalDNS(ctx)
	c.names(names, delegation != "" || resolves || inParent)
	switch {
	case delegation != "":
		c.add("dns", "delegation", OK, delegation, "")
	case resolves:
		c.add("dns", "delegation", OK, zone+" has no NS records of its own, and its names resolve", "")
	case inParent:
		c.add("dns", "delegation", OK, zone+" has no NS records of its own, and with external-dns needs none", "")
	case isNotFound(failure):
		c.add("dns", "delegation", Fail, zone+" has no NS records",
			"add NS records for it in the parent zone that point to spanlb's DNS server, or have external-dns serve it")
	default:
		c.add("dns", "delegation", Fail, "looking up the NS records of "+zone+" failed: "+lookupError(failure),
			"if the dnssec check fails, mend that first; else check that the delegated servers answer on port 53, "+
				"UDP and TCP, or ask another resolver with --resolver")
	}
	// A wrong DS hides a name's NS records, so any name that was tried may be the delegated one.
	c.dnssec(ctx, tried)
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

// usesExternalDNS reports whether the controller has written a DNSEndpoint. If that cannot be read, it has not.
func (c *checker) usesExternalDNS(ctx context.Context) bool {
	list := &unstructured.UnstructuredList{}
	list.SetAPIVersion("externaldns.k8s.io/v1alpha1")
	list.SetKind("DNSEndpointList")
	err := c.Client.List(ctx, list, client.InNamespace(c.Namespace), client.Limit(1))
	return err == nil && len(list.Items) > 0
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
