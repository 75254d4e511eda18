package endpoints

import (
	"crypto/sha256"
	"encoding/hex"
	"net/netip"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	externaldns "sigs.k8s.io/external-dns/apis/v1alpha1"
	"sigs.k8s.io/external-dns/endpoint"

	"github.com/spanlb/spanlb/dnsname/internal/records"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Objects without ownerLabel are never written.
const ownerLabel = v1alpha1.ClusterLabel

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
		Spec: spec(set),
	}
}

func spec(set records.Set) externaldns.DNSEndpointSpec {
	targets := map[string]endpoint.Targets{}
	for _, a := range set.Flat() {
		recordType := endpoint.RecordTypeAAAA
		if a.Is4() {
			recordType = endpoint.RecordTypeA
		}
		targets[recordType] = append(targets[recordType], a.String())
	}
	var s externaldns.DNSEndpointSpec
	for _, recordType := range []string{endpoint.RecordTypeA, endpoint.RecordTypeAAAA} {
		if len(targets[recordType]) > 0 {
			s.Endpoints = append(s.Endpoints, &endpoint.Endpoint{
				DNSName:    set.Name,
				RecordType: recordType,
				Targets:    targets[recordType],
				// external-dns reads a TTL of 0 as the DNS provider's default, which is longer than draining would
				// wait.
				RecordTTL: endpoint.TTL(max(set.TTL, 1)),
			})
		}
	}
	return s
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
