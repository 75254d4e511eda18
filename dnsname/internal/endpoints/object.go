package endpoints

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	externaldns "sigs.k8s.io/external-dns/apis/v1alpha1"
	"sigs.k8s.io/external-dns/endpoint"

	"github.com/spanlb/spanlb/dnsname/internal/records"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	// Objects without ownerLabel are never written.
	ownerLabel = v1alpha1.ClusterLabel

	coordinatesKey = "aws/geoproximity-coordinates"
	// maxGeoproximity is Route 53's limit for one name and type.
	maxGeoproximity = 30
)

// objectName is <service>.<namespace>.<hash>; the hash tells zones apart.
func objectName(hostname string) string {
	labels, sum := strings.SplitN(hostname, ".", 3), sha256.Sum256([]byte(hostname))
	return strings.Join(append(labels[:min(len(labels), 2)], hex.EncodeToString(sum[:4])), ".")
}

func (w *Writer) newObject(set records.Set) *externaldns.DNSEndpoint {
	return &externaldns.DNSEndpoint{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   w.namespace,
			Name:        objectName(set.Name),
			Labels:      map[string]string{ownerLabel: w.clusterID, "app.kubernetes.io/managed-by": "spanlb"},
			Annotations: map[string]string{v1alpha1.HostnameAnnotation: set.Name},
		},
		Spec: w.spec(set),
	}
}

func (w *Writer) spec(set records.Set) externaldns.DNSEndpointSpec {
	return externaldns.DNSEndpointSpec{
		Endpoints: slices.Concat(w.family(set, netip.Addr.Is4), w.family(set, netip.Addr.Is6)),
	}
}

// family returns a name's A or AAAA records. Route 53 takes one plain record or geoproximity records, never both.
func (w *Writer) family(set records.Set, is func(netip.Addr) bool) (endpoints []*endpoint.Endpoint) {
	places := byCoordinates(set.Regions, is)
	if !w.Route53 || set.Unhealthy || len(places) == 0 || len(places) > maxGeoproximity {
		if addrs := slices.DeleteFunc(set.Flat(), func(a netip.Addr) bool { return !is(a) }); len(addrs) > 0 {
			return []*endpoint.Endpoint{record(set.Name, set.TTL, addrs)}
		}
		return nil
	}
	var all []netip.Addr
	for _, at := range slices.Sorted(maps.Keys(places)) {
		// Named by its place, a record never moves, and so cannot meet another that is about to leave that place.
		e := record(set.Name, set.TTL, places[at]).WithSetIdentifier(at).WithProviderSpecific(coordinatesKey, at)
		endpoints, all = append(endpoints, e), append(all, places[at]...)
	}
	if witness := records.Witness(set.Name); witness != "" {
		endpoints = append(endpoints, record(witness, set.TTL, all))
	}
	return endpoints
}

// byCoordinates groups one family's addresses of the regions that have coordinates. Clouds share cities, and Route 53
// refuses two records at one place.
func byCoordinates(all []records.Region, is func(netip.Addr) bool) map[string][]netip.Addr {
	places := map[string][]netip.Addr{}
	for _, r := range all {
		var at regions.Coordinates
		at.Latitude, at.Longitude = r.At.Degrees()
		for _, a := range r.Addrs {
			if is(a) && r.At.Known() {
				places[at.String()] = append(places[at.String()], a)
			}
		}
	}
	return places
}

// record takes at least one address, all of one family.
func record(name string, ttl uint32, addrs []netip.Addr) *endpoint.Endpoint {
	// external-dns reads a TTL of 0 as the DNS provider's default, which is longer than draining would wait.
	e := &endpoint.Endpoint{DNSName: name, RecordType: endpoint.RecordTypeAAAA, RecordTTL: endpoint.TTL(max(ttl, 1))}
	if addrs[0].Is4() {
		e.RecordType = endpoint.RecordTypeA
	}
	for _, a := range slices.Compact(slices.SortedFunc(slices.Values(addrs), netip.Addr.Compare)) {
		e.Targets = append(e.Targets, a.String())
	}
	return e
}

func addresses(obj *externaldns.DNSEndpoint) []netip.Addr {
	var addrs []netip.Addr
	for _, e := range obj.Spec.Endpoints {
		if e == nil {
			continue
		}
		for _, target := range e.Targets {
			if a, err := netip.ParseAddr(target); err == nil {
				addrs = append(addrs, a)
			}
		}
	}
	return addrs
}
