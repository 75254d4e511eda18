package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ServiceHistory is what happened to the balancers of the Service with the same name. It has no
// owner, so that it outlives the Service. Only spanlb writes it, and no decision depends on it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=spanlb
// +kubebuilder:printcolumn:name=Health,type=string,JSONPath=`.last.health`
// +kubebuilder:printcolumn:name=Gone,type=boolean,JSONPath=`.last.gone`
// +kubebuilder:printcolumn:name=Changed,type=date,JSONPath=`.last.time`
type ServiceHistory struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Entries are in the order in which they happened.
	// +listType=atomic
	// +optional
	Entries []HistoryEntry `json:"entries,omitempty"`
	// Dropped counts the entries that were removed to make room.
	// +optional
	Dropped int32 `json:"dropped,omitempty"`
	// Last is the state that the entries lead up to. A new leader goes on from it.
	// +optional
	Last HistoryState `json:"last,omitzero"`
}

// HistoryEntry is one thing that happened.
type HistoryEntry struct {
	Time metav1.MicroTime `json:"time"`
	// Event is a word such as Published. Later releases may add more.
	Event string `json:"event"`
	// Region is provider/region, or empty for the whole Service.
	// +optional
	Region string `json:"region,omitempty"`
	// +optional
	Generation int32 `json:"generation,omitempty"`
	// +listType=atomic
	// +optional
	Addresses []string `json:"addresses,omitempty"`
	// +optional
	Reason string `json:"reason,omitempty"`
	// Answer is "left" or "rejoined" if a published balancer's place in the DNS answer changed.
	// +optional
	Answer string `json:"answer,omitempty"`
	// Repeats counts the same events in the region before this one, with under an hour between them.
	// +optional
	Repeats int32 `json:"repeats,omitempty"`
}

// HistoryState is what a ServiceHistory follows of a Service.
type HistoryState struct {
	// Time is when this state was first seen.
	// +optional
	Time metav1.MicroTime `json:"time,omitzero"`
	// Health is "healthy" while a region is, "down" while none is, and empty while the
	// Service is being set up or deleted.
	// +optional
	Health string `json:"health,omitempty"`
	// Gone is true once spanlb no longer has the Service, nor a balancer of it.
	// +optional
	Gone bool `json:"gone,omitempty"`
	// +listType=atomic
	// +optional
	Balancers []HistoryBalancer `json:"balancers,omitempty"`
}

// HistoryBalancer is what a ServiceHistory follows of a RegionalBalancer.
type HistoryBalancer struct {
	Name       string `json:"name"`
	Region     string `json:"region"`
	Generation int32  `json:"generation"`
	Phase      Phase  `json:"phase"`
	// ID is the cloud's id of the balancer.
	// +optional
	ID string `json:"id,omitempty"`
	// Reason says why the balancer is wanted, retires or is deleted.
	// +optional
	Reason string `json:"reason,omitempty"`
	// +listType=atomic
	// +optional
	Addresses []string `json:"addresses,omitempty"`
	// Health is "healthy", "starting", or what is wrong: "targets", "backends" or "probes".
	// It is empty unless the balancer is published.
	// +optional
	Health string `json:"health,omitempty"`
	// FailsProbes is true if it fails the controller's probes, whatever else is wrong.
	// +optional
	FailsProbes bool `json:"failsProbes,omitempty"`
	// Answered is whether the DNS answer holds the balancer. It does not change while no region is healthy.
	// +optional
	Answered bool `json:"answered,omitempty"`
	// Drain says why the region is drained.
	// +optional
	Drain string `json:"drain,omitempty"`
	// Failure is the error that keeps the cloud balancer from matching its spec.
	// +optional
	Failure Warning `json:"failure,omitzero"`
}

// ServiceHistoryList is a list of ServiceHistories.
//
// +kubebuilder:object:root=true
type ServiceHistoryList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ServiceHistory `json:"items"`
}
