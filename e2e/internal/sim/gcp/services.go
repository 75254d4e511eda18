package gcp

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const maxBackends = 50

// BackendService is a regional backend service.
type BackendService struct {
	Meta
	LoadBalancingScheme string    `json:"loadBalancingScheme"`
	Protocol            string    `json:"protocol"`
	Backends            []Backend `json:"backends,omitempty"`
	HealthChecks        []string  `json:"healthChecks,omitempty"`
	Network             string    `json:"network,omitempty"`
	SessionAffinity     string    `json:"sessionAffinity"`
	LocalityLbPolicy    string    `json:"localityLbPolicy,omitempty"`
	TimeoutSec          int       `json:"timeoutSec"`
	ConnectionDraining  struct {
		DrainingTimeoutSec int `json:"drainingTimeoutSec"`
	} `json:"connectionDraining"`
	ConnectionTrackingPolicy struct {
		TrackingMode         string `json:"trackingMode,omitempty"`
		Persistence          string `json:"connectionPersistenceOnUnhealthyBackends,omitempty"`
		IdleTimeoutSec       int    `json:"idleTimeoutSec,omitempty"`
		EnableStrongAffinity bool   `json:"enableStrongAffinity,omitempty"`
	} `json:"connectionTrackingPolicy,omitzero"`
	LogConfig struct {
		Enable     bool    `json:"enable"`
		SampleRate float64 `json:"sampleRate,omitempty"`
	} `json:"logConfig,omitzero"`
	Fingerprint string `json:"fingerprint"`
}

// Backend is one group of a backend service.
type Backend struct {
	Group         string `json:"group"`
	BalancingMode string `json:"balancingMode"`
	Description   string `json:"description,omitempty"`
	Failover      bool   `json:"failover,omitempty"`
}

func (s *BackendService) groups() []string {
	return lists.Map(s.Backends, func(b Backend) string { return b.Group })
}

func (s *BackendService) prepare(c *Cloud) error {
	tracking := &s.ConnectionTrackingPolicy
	if err := cmp.Or(
		oneOf("loadBalancingScheme", &s.LoadBalancingScheme, external, internal),
		oneOf("protocol", &s.Protocol, "TCP", "UDP", "UNSPECIFIED"),
		oneOf("sessionAffinity", &s.SessionAffinity,
			"NONE", "CLIENT_IP", "CLIENT_IP_PROTO", "CLIENT_IP_PORT_PROTO", "CLIENT_IP_NO_DESTINATION"),
		oneOf("localityLbPolicy", &s.LocalityLbPolicy, "", "MAGLEV", "WEIGHTED_MAGLEV"),
		oneOf("connectionTrackingPolicy.trackingMode", &tracking.TrackingMode, "", "PER_CONNECTION", "PER_SESSION"),
		oneOf("connectionTrackingPolicy.connectionPersistenceOnUnhealthyBackends", &tracking.Persistence,
			"", "DEFAULT_FOR_PROTOCOL", "NEVER_PERSIST", "ALWAYS_PERSIST"),
		between("timeoutSec", &s.TimeoutSec, 30, 1, math.MaxInt32),
		between("connectionDraining.drainingTimeoutSec", &s.ConnectionDraining.DrainingTimeoutSec, 0, 0, 3600),
		require(s.LocalityLbPolicy == "" || s.LoadBalancingScheme == external, "localityLbPolicy", s.LocalityLbPolicy,
			"Only an external backend service has this policy."),
		require(s.Network == "" || s.LoadBalancingScheme == internal, "network", s.Network,
			"Only an internal backend service has a network."),
		require(len(s.Backends) <= maxBackends, "backends", len(s.Backends), "At most 50 backends may be given."),
		require(len(s.HealthChecks) == 1 || len(s.HealthChecks)+len(s.Backends) == 0, "healthChecks", s.HealthChecks,
			"Exactly one health check must be given."),
	); err != nil {
		return err
	}
	if s.Network != "" {
		if _, err := resolve[*Network](c, &s.Meta, "network", &s.Network); err != nil {
			return err
		}
	}
	return cmp.Or(s.prepareCheck(c), s.prepareBackends(c))
}

func (s *BackendService) prepareCheck(c *Cloud) error {
	if len(s.HealthChecks) == 0 {
		return nil
	}
	check, err := resolve[*HealthCheck](c, &s.Meta, "healthChecks[0]", &s.HealthChecks[0])
	if err != nil {
		return err
	}
	return cmp.Or(
		require(check.Region != "" || s.LoadBalancingScheme == internal, "healthChecks[0]", check.SelfLink,
			"An external backend service needs a regional health check."),
		require(check.Type == "HTTP" || s.LocalityLbPolicy != "WEIGHTED_MAGLEV", "healthChecks[0]", check.SelfLink,
			"Weighted load balancing needs an HTTP health check."),
	)
}

func (s *BackendService) prepareBackends(c *Cloud) error {
	network := s.Network
	for i := range s.Backends {
		b, field := &s.Backends[i], fmt.Sprintf("backends[%d].", i)
		if !strings.HasPrefix(b.Group, apiRoot) {
			return invalid("resource."+field+"group", b.Group, "Must be a fully-qualified URL.")
		}
		group, err := resolve[*EndpointGroup](c, &s.Meta, field+"group", &b.Group)
		if err != nil {
			return err
		}
		network = cmp.Or(network, group.Network)
		if err := cmp.Or(
			oneOf(field+"balancingMode", &b.BalancingMode, "CONNECTION"),
			require(group.Network == network, field+"group", b.Group, "All backends must be in one network."),
			require(slices.Index(s.groups(), b.Group) == i, field+"group", b.Group, "Duplicate backend."),
		); err != nil {
			return err
		}
	}
	return nil
}

func (s *BackendService) mayReplace(c *Cloud, old Resource) error {
	err := unchanged("loadBalancingScheme", s.LoadBalancingScheme, old.(*BackendService).LoadBalancingScheme)
	for _, rule := range c.rulesOf(s.SelfLink) {
		err = cmp.Or(err, rule.fits(s))
	}
	return err
}

type healthStatus struct {
	Instance         string `json:"instance"`
	IPAddress        string `json:"ipAddress"`
	Port             int    `json:"port"`
	HealthState      string `json:"healthState,omitempty"`
	IPv6Address      string `json:"ipv6Address,omitempty"`
	IPv6HealthState  string `json:"ipv6HealthState,omitempty"`
	ForwardingRule   string `json:"forwardingRule"`
	ForwardingRuleIP string `json:"forwardingRuleIp"`
}

func getHealth(r *request) (any, error) {
	var sent struct {
		Group string `json:"group"`
	}
	s, err := target[*BackendService](r)
	if err := cmp.Or(err, decode(r.body, &sent)); err != nil {
		return nil, err
	}
	group := find[*EndpointGroup](r.resources, expand(r.scope.project, sent.Group))
	switch {
	case s.creating():
		return nil, notReady(s.SelfLink)
	case group == nil || !slices.Contains(s.groups(), group.SelfLink):
		return nil, invalid("resource.group", sent.Group, "The group is not a backend of this backend service.")
	}
	reply := struct {
		Kind         string         `json:"kind"`
		HealthStatus []healthStatus `json:"healthStatus,omitempty"`
	}{Kind: "compute#backendServiceGroupHealth"}
	planes := r.planes[s.SelfLink]
	for _, in := range r.members(group) {
		if status := healthOf(in, planes); status.ForwardingRule != "" {
			reply.HealthStatus = append(reply.HealthStatus, status)
		}
	}
	return reply, nil
}

// healthOf has no forwarding rule if there is no result yet.
func healthOf(in *Instance, planes []*dataPlane) healthStatus {
	status := healthStatus{Instance: in.SelfLink, IPAddress: in.nic().NetworkIP, Port: 80} // whatever is checked
	for _, dp := range planes {
		health := dp.health(in)
		if health == sim.Unknown {
			continue
		}
		if state := strings.ToUpper(health.String()); dp.vip.Is4() {
			status.HealthState = state
		} else {
			status.IPv6HealthState, status.IPv6Address = state, in.nic().ipv6()
		}
		if status.ForwardingRule == "" {
			status.ForwardingRule, status.ForwardingRuleIP = dp.rules[0].SelfLink, dp.vip.String()
		}
	}
	return status
}
