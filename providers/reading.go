package providers

import (
	"net/netip"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Reading is what a provider's annotations ask of the rest of spanlb.
type Reading struct {
	// Demands apply to the whole Service: other regions must satisfy them or get no balancer. The demands of all
	// providers are merged into the Spec, and a driver reads them only from there.
	Demands []Demand
	// Warnings are about the whole Service, and are shown once however many regions it has.
	Warnings []Problem

	// The remaining fields apply only to this provider's balancers.

	// InRegion, if not nil, says which of the provider's regions are wanted.
	InRegion func(name string) bool
	// InRegionKey is the annotation that set InRegion, for messages.
	InRegionKey string
	// NodeSelector, if not nil, says which nodes may be targets.
	NodeSelector labels.Selector
	// PodTargets asks for Spec.Endpoints.
	PodTargets bool
	// Addresses are reserved addresses, for Driver.Resolve.
	Addresses []v1alpha1.AddressRequest
	// Adopt is added to Spec.Adopt.
	Adopt            []string
	Preserve         bool
	ReleaseAddresses bool
	// HostnameOnly shows the provider's balancers in the Service's status by
	// name: StatusHostname if set, else the cloud's own. DNS is unaffected.
	HostnameOnly   bool
	StatusHostname string
	// TLSSecrets name Secrets in the Service's namespace, for Spec.Certificates.
	TLSSecrets []string
	// Uses lists the account's resources that the annotations name, so that
	// the account's grants can limit them.
	Uses v1alpha1.AllowedResources
}

// Demand is what one annotation requires about which clients may connect, or about what the Pods receive. An unset
// field requires nothing.
type Demand struct {
	// Key is the annotation, for messages.
	Key      string
	Internal *bool
	// ProxyProtocol is by TCP port. NoProxyProtocol is an explicit "off".
	ProxyProtocol map[int32]v1alpha1.ProxyProtocol
	// TerminateTLS lists TCP ports on which Pods get plain text from TLS clients.
	TerminateTLS []int32
	SourceRanges []netip.Prefix
	DeniedRanges []netip.Prefix
	// Firewalled says that access is limited by a list that only this cloud can
	// read. Other providers then need such a list too, or source ranges.
	Firewalled bool
}

// awsClass is the class of the AWS Load Balancer Controller.
const awsClass = "service.k8s.aws/nlb"

// HandedTo returns the class of the controller that a classless Service's annotations select, or "" if they leave the
// Service to the default implementation.
func HandedTo(annotations map[string]string) string {
	switch strings.ToLower(strings.TrimSpace(annotations["service.beta.kubernetes.io/aws-load-balancer-type"])) {
	case "external", "nlb-ip":
		return awsClass
	}
	return ""
}

// FormerFinalizers returns the finalizers that the clouds' own controllers
// leave on a Service.
func FormerFinalizers() []string {
	return []string{
		"service.kubernetes.io/load-balancer-cleanup", "service.k8s.aws/resources",
		"gke.networking.io/l4-ilb-v1", "gke.networking.io/l4-ilb-v2",
		"gke.networking.io/l4-netlb-v1", "gke.networking.io/l4-netlb-v2", "gke.networking.io/l4-netlb-v3",
	}
}

// InternalByDefault reports whether a class's usual controller makes internal
// balancers unless told otherwise.
func InternalByDefault(class string) bool {
	return class == awsClass || strings.TrimSuffix(class, "-legacy") == "networking.gke.io/l4-regional-internal"
}

// These annotations count even where their cloud has no account: a Service that is internal there must not be public
// here.
var (
	driverless Table

	gkeType       = gcpType("networking.gke.io/load-balancer-type")
	legacyGCPType = gcpType("cloud.google.com/load-balancer-type")
	azureInternal = Declare(&driverless, Bool(), Declaration{
		Key: "service.beta.kubernetes.io/azure-load-balancer-internal", ServiceWide: true,
		Help: "Azure's internal switch. It sets the exposure of every region.",
	})
	azureRanges = Declare(&driverless, List(CIDR()), Declaration{
		Key: "service.beta.kubernetes.io/azure-allowed-ip-ranges", ServiceWide: true,
		Help: "Azure's access list. It counts as the Service's source ranges.",
	})
)

func gcpType(key string) Option[string] {
	return Declare(&driverless, Enum("Internal", "External"), Declaration{
		Key: key, ServiceWide: true, Help: "GCP's balancer type. It sets the exposure of every region.",
	})
}

// Driverless declares the Service-wide annotations that are read without their cloud's driver, and returns the function
// that reads them. See Info.OptIn.
func Driverless() (Table, func(Options) []Demand) {
	return driverless, func(options Options) (demands []Demand) {
		for _, o := range []Option[string]{gkeType, legacyGCPType} {
			if v, ok := o.Lookup(options); ok {
				demands = append(demands, Demand{Key: o.Key, Internal: new(v == "Internal")})
			}
		}
		if v, ok := azureInternal.Lookup(options); ok {
			demands = append(demands, Demand{Key: azureInternal.Key, Internal: &v})
		}
		if v, ok := azureRanges.Lookup(options); ok {
			demands = append(demands, Demand{Key: azureRanges.Key, SourceRanges: v})
		}
		return demands
	}
}
