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
	// A region without coordinates cannot have a geoproximity record, and no other kind can stand beside one.
	placed := slices.DeleteFunc(slices.Clone(set.Regions), func(r records.Region) bool {
		return len(r.Addrs) == 0 || !r.At.Known()
	})
	if !w.Route53 || len(placed) == 0 || len(placed) > maxGeoproximity {
		return externaldns.DNSEndpointSpec{Endpoints: plain(set.Name, set.TTL, set.Flat())}
	}
	var (
		s   externaldns.DNSEndpointSpec
		all []netip.Addr
	)
	for _, r := range placed {
		var at regions.Coordinates
		at.Latitude, at.Longitude = r.At.Degrees()
		for _, e := range plain(set.Name, set.TTL, r.Addrs) {
			e = e.WithSetIdentifier(r.Name).WithProviderSpecific(coordinatesKey, at.String())
			s.Endpoints = append(s.Endpoints, e)
		}
		all = append(all, r.Addrs...)
	}
	if witness := records.Witness(set.Name); witness != "" {
		s.Endpoints = append(s.Endpoints, plain(witness, set.TTL, records.Static(witness, set.TTL, all).Published)...)
	}
	return s
}

// plain returns an endpoint for each family of addrs.
func plain(name string, ttl uint32, addrs []netip.Addr) (endpoints []*endpoint.Endpoint) {
	targets := map[string]endpoint.Targets{}
	for _, a := range addrs {
		recordType := endpoint.RecordTypeAAAA
		if a.Is4() {
			recordType = endpoint.RecordTypeA
		}
		targets[recordType] = append(targets[recordType], a.String())
	}
	for _, recordType := range slices.Sorted(maps.Keys(targets)) {
		endpoints = append(endpoints, &endpoint.Endpoint{
			DNSName: name, RecordType: recordType, Targets: targets[recordType],
			// external-dns reads a TTL of 0 as the DNS provider's default, which is longer than draining would wait.
			RecordTTL: endpoint.TTL(max(ttl, 1)),
		})
	}
	return endpoints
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
