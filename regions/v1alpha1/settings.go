package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Settings is what a Service asks of one region's balancer.
type Settings struct {
	// +kubebuilder:validation:Enum=Cluster;Local
	Policy corev1.ServiceExternalTrafficPolicy `json:"policy"`
	// +listType=atomic
	// +optional
	Ports []Port `json:"ports,omitempty"`
	// +optional
	Selector map[string]string `json:"selector,omitempty"`
	// HealthCheckNodePort is kube-proxy's health port under policy Local.
	// +optional
	HealthCheckNodePort int32 `json:"healthCheckNodePort,omitempty"`
	// +optional
	HealthCheck HealthCheck `json:"healthCheck,omitzero"`
	Access      `json:",inline"`
	// Families are the Service's IP families.
	// +listType=atomic
	// +optional
	Families []corev1.IPFamily `json:"families,omitempty"`
	// ClientAffinity is sessionAffinity: ClientIP.
	// +optional
	ClientAffinity bool `json:"clientAffinity,omitempty"`
	// AffinitySeconds is how long that affinity lasts.
	// +optional
	AffinitySeconds int32 `json:"affinitySeconds,omitempty"`
	// PublishNotReady is the Service's publishNotReadyAddresses.
	// +optional
	PublishNotReady bool `json:"publishNotReady,omitempty"`
	// Addresses are the listed reserved addresses that may be in this region.
	// +listType=atomic
	// +optional
	Addresses []AddressRequest `json:"addresses,omitempty"`
	// Adopt names existing balancers to take over. One of them may be in this region.
	// +listType=atomic
	// +optional
	Adopt []string `json:"adopt,omitempty"`
	// Options are the provider's own annotations, normalized.
	// +optional
	Options map[string]string `json:"options,omitempty"`
}

// Access says which clients may connect.
type Access struct {
	// +optional
	Internal bool `json:"internal,omitempty"`
	// SourceRanges are the only CIDRs let in. Empty means all.
	// +listType=atomic
	// +optional
	SourceRanges []string `json:"sourceRanges,omitempty"`
	// DeniedRanges are CIDRs kept out.
	// +listType=atomic
	// +optional
	DeniedRanges []string `json:"deniedRanges,omitempty"`
	// Firewalled is true when access is limited by a list that only the cloud
	// can read, such as a firewall named by id.
	// +optional
	Firewalled bool `json:"firewalled,omitempty"`
}

// Port is one port of the Service.
type Port struct {
	// +optional
	Name string `json:"name,omitempty"`
	// +kubebuilder:validation:Enum=TCP;UDP;SCTP
	Protocol corev1.Protocol `json:"protocol"`
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port"`
	// NodePort is 0 when the Service has none.
	// +optional
	NodePort int32 `json:"nodePort,omitempty"`
	// +optional
	TargetPort intstr.IntOrString `json:"targetPort,omitzero"`
	// +optional
	ProxyProtocol ProxyProtocol `json:"proxyProtocol,omitempty"`
	// TerminateTLS means that clients speak TLS and Pods receive plain text.
	// +optional
	TerminateTLS bool `json:"terminateTLS,omitempty"`
}

// ProxyProtocol is the version of the PROXY header that Pods receive.
//
// +kubebuilder:validation:Enum=v1;v2
type ProxyProtocol string

// The PROXY header versions.
const (
	NoProxyProtocol ProxyProtocol = ""
	ProxyProtocolV1 ProxyProtocol = "v1"
	ProxyProtocolV2 ProxyProtocol = "v2"
)

// HealthCheck is the portable health check. Unset fields take the provider's
// defaults, and a provider's own annotations win within that provider.
type HealthCheck struct {
	// Path makes the check an HTTP GET on the traffic port.
	// +optional
	Path string `json:"path,omitempty"`
	// +optional
	Interval metav1.Duration `json:"interval,omitzero"`
	// +optional
	Timeout metav1.Duration `json:"timeout,omitzero"`
	// Threshold is how many failures in a row make a target unhealthy.
	// +optional
	Threshold int32 `json:"threshold,omitempty"`
}

// AddressRequest is one reserved address as the Service lists it.
type AddressRequest struct {
	// Value is an address, a CIDR, or the cloud's name or id for one.
	Value string `json:"value"`
	// Required means that the Service lists the address for this provider, so it is an
	// error if the provider does not have it.
	// +optional
	Required bool `json:"required,omitempty"`
	// Anchored means that the provider gets no new balancer unless the address
	// lies in one of the Service's regions.
	// +optional
	Anchored bool `json:"anchored,omitempty"`
}
