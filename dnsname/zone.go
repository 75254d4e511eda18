// Package dnsname gives each Service a stable DNS name, and publishes the
// addresses of its healthy regions there: from an authoritative server of its
// own, through external-dns, or both.
package dnsname

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/spanlb/spanlb/dnsname/internal/records"
)

const maxNameLength = validation.DNS1123SubdomainMaxLength

// Zone is the DNS suffix of one cluster's stable names. The zero Zone means that Services get no name.
type Zone struct {
	name, clusterID string
	// suffix is <cluster-id>.<control-plane-region>.<zone>.
	suffix string
}

// NewZone checks the three fixed parts of every name. Letter case and a final
// dot on the zone are ignored. An empty zone gives the zero Zone.
func NewZone(zone, clusterID, controlPlaneRegion string) (Zone, error) {
	if zone == "" {
		return Zone{}, nil
	}
	name, err := domain(zone)
	if err != nil {
		return Zone{}, fmt.Errorf("zone %w", err)
	}
	if err := checkLabel(clusterID); err != nil {
		return Zone{}, fmt.Errorf("cluster id %w", err)
	}
	if err := checkLabel(controlPlaneRegion); err != nil {
		return Zone{}, fmt.Errorf("control plane region %w", err)
	}
	suffix := strings.ToLower(clusterID+"."+controlPlaneRegion) + "." + name
	if len("a.b."+suffix) > maxNameLength {
		return Zone{}, fmt.Errorf("%q leaves no room for a Service and a namespace within the %d bytes of a DNS "+
			"name: shorten the zone, cluster id or control plane region", suffix, maxNameLength)
	}
	return Zone{name: name, clusterID: strings.ToLower(clusterID), suffix: suffix}, nil
}

// Hostname returns a Service's stable name, in lower case and with no final
// dot. It is empty for the zero Zone.
func (z Zone) Hostname(namespace, service string) (string, error) {
	if z == (Zone{}) {
		return "", nil
	}
	if err := checkLabel(service); err != nil {
		return "", fmt.Errorf("the Service's name %w", err)
	}
	if err := checkLabel(namespace); err != nil {
		return "", fmt.Errorf("namespace %w", err)
	}
	name := strings.ToLower(service+"."+namespace) + "." + z.suffix
	if len(name) > maxNameLength {
		return "", fmt.Errorf(
			"the name %s has %d bytes and DNS allows %d: shorten the Service's name, its namespace or the zone",
			name, len(name), maxNameLength)
	}
	return name, nil
}

// domain returns a host name in lower case and with no final dot.
func domain(s string) (string, error) {
	name := strings.TrimSuffix(s, ".")
	if len(name) > maxNameLength {
		return "", fmt.Errorf("%q has %d bytes and DNS allows %d", s, len(name), maxNameLength)
	}
	for label := range strings.SplitSeq(name, ".") {
		if err := checkLabel(label); err != nil {
			return "", fmt.Errorf("%q is not a domain name such as lb.example.com: a part %w", s, err)
		}
	}
	return strings.ToLower(name), nil
}

// checkLabel returns an error that is a sentence without its subject, such as "is empty". The caller adds the subject.
func checkLabel(s string) error {
	if s == "" {
		return errors.New("is empty, and the DNS name needs it")
	}
	// Unicode lower-casing would turn some letters, such as the Kelvin sign, into ASCII.
	lower := strings.ToLower(s)
	if len(lower) != len(s) || !records.IsLabel(lower) {
		return fmt.Errorf(
			"%q is not a DNS label: use at most 63 ASCII letters, digits and hyphens, with no hyphen first or last", s)
	}
	return nil
}
