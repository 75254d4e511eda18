package hetzner

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// A service's protocols.
const (
	protocolTCP   = "tcp"
	protocolHTTP  = "http"
	protocolHTTPS = "https"
)

// Service is a port of a balancer. Times are in seconds.
type Service struct {
	Protocol        string      `json:"protocol"`
	ListenPort      int         `json:"listen_port"`
	DestinationPort int         `json:"destination_port"`
	ProxyProtocol   bool        `json:"proxyprotocol"`
	HealthCheck     HealthCheck `json:"health_check"`
	HTTP            ServiceHTTP `json:"http,omitzero"` // zero for tcp
}

// ServiceHTTP is the settings of an http or https service.
type ServiceHTTP struct {
	Certificates   []int64 `json:"certificates"`
	RedirectHTTP   bool    `json:"redirect_http"`
	StickySessions bool    `json:"sticky_sessions"`
	CookieName     string  `json:"cookie_name"`
	CookieLifetime int     `json:"cookie_lifetime"`
	TimeoutIdle    int     `json:"timeout_idle"`
}

// HealthCheck is a service's check.
type HealthCheck struct {
	Protocol string    `json:"protocol"`
	Port     int       `json:"port"`
	Interval int       `json:"interval"`
	Timeout  int       `json:"timeout"`
	Retries  int       `json:"retries"`
	HTTP     CheckHTTP `json:"http,omitzero"` // zero for tcp
}

// CheckHTTP is the settings of an http check.
type CheckHTTP struct {
	Domain      string   `json:"domain"`
	Path        string   `json:"path"`
	Response    string   `json:"response"`
	StatusCodes []string `json:"status_codes"`
	TLS         bool     `json:"tls"`
}

// TCPService returns a service with the API's defaults, for seeding.
func TCPService(listenPort, destinationPort int) Service {
	return Service{
		Protocol: protocolTCP, ListenPort: listenPort, DestinationPort: destinationPort,
		HealthCheck: HealthCheck{Protocol: protocolTCP, Port: destinationPort, Interval: 15, Timeout: 10, Retries: 3},
	}
}

func (s Service) clone() Service {
	s.HTTP.Certificates = slices.Clone(s.HTTP.Certificates)
	s.HealthCheck.HTTP.StatusCodes = slices.Clone(s.HealthCheck.HTTP.StatusCodes)
	return s
}

// ports returns the ports that the service listens on. An HTTP redirect also uses port 80.
func (s Service) ports() []int {
	if s.HTTP.RedirectHTTP {
		return []int{s.ListenPort, 80}
	}
	return []int{s.ListenPort}
}

// serviceBasics are the fields of a request that decide the defaults of the other fields.
type serviceBasics struct {
	Protocol        string `json:"protocol"`
	ListenPort      int    `json:"listen_port"`
	DestinationPort int    `json:"destination_port"`
}

func basicsOf(body []byte) (basics serviceBasics) {
	_ = json.Unmarshal(body, &basics) // applyRequest reports a bad body
	return basics
}

// applyRequest sets the fields that body gives, then clears the HTTP settings of a tcp
// service or check.
func (s *Service) applyRequest(body []byte) error {
	if s.Protocol == protocolTCP {
		s.HTTP = ServiceHTTP{CookieName: "HCLBSTICKY", CookieLifetime: 300, TimeoutIdle: 50}
	}
	if s.HealthCheck.Protocol == protocolTCP {
		s.HealthCheck.HTTP = CheckHTTP{Path: "/"}
	}
	if err := decode(body, s); err != nil {
		return err
	}
	s.HTTP.Certificates = append([]int64{}, s.HTTP.Certificates...)
	if len(s.HealthCheck.HTTP.StatusCodes) == 0 {
		s.HealthCheck.HTTP.StatusCodes = []string{"2??", "3??"}
	}
	if s.Protocol == protocolTCP {
		s.HTTP = ServiceHTTP{}
	}
	if s.HealthCheck.Protocol == protocolTCP {
		s.HealthCheck.HTTP = CheckHTTP{}
	}
	return nil
}

func (p *Project) addService(b *LoadBalancer, body []byte) error {
	basics := basicsOf(body)
	s := TCPService(0, basics.DestinationPort)
	if port, web := map[string]int{protocolHTTP: 80, protocolHTTPS: 443}[basics.Protocol]; web {
		s = TCPService(port, cmp.Or(basics.DestinationPort, 80))
		s.HealthCheck.Protocol, s.HealthCheck.HTTP.Path = protocolHTTP, "/"
	}
	if err := s.applyRequest(body); err != nil {
		return err
	}
	s.Protocol = basics.Protocol // it has no default
	b.Services = append(b.Services, s)
	return p.checkService(b, len(b.Services)-1)
}

func (p *Project) updateService(b *LoadBalancer, body []byte) error {
	if err := decode(body, new(Service)); err != nil {
		return err
	}
	basics := basicsOf(body)
	i, err := b.serviceOn(basics.ListenPort)
	if err != nil {
		return err
	}
	s := &b.Services[i]
	if basics.Protocol == protocolHTTP {
		s.HTTP.Certificates, s.HTTP.RedirectHTTP = nil, false
	}
	if err := s.applyRequest(body); err != nil {
		return err
	}
	return p.checkService(b, i)
}

type deleteServiceRequest struct {
	ListenPort int `json:"listen_port"`
}

func (*Project) deleteService(b *LoadBalancer, in deleteServiceRequest) error {
	i, err := b.serviceOn(in.ListenPort)
	if err == nil {
		b.Services = slices.Delete(b.Services, i, i+1)
	}
	return err
}

func (b *LoadBalancer) serviceOn(port int) (int, error) {
	i := slices.IndexFunc(b.Services, func(s Service) bool { return s.ListenPort == port })
	if i < 0 {
		return 0, invalid("listen_port", "there is no service on port %d", port)
	}
	return i, nil
}

func (p *Project) checkService(b *LoadBalancer, index int) error {
	s := b.Services[index]
	if !slices.Contains([]string{protocolTCP, protocolHTTP, protocolHTTPS}, s.Protocol) {
		return invalid("protocol", "must be tcp, http or https")
	}
	if err := cmp.Or(
		within("listen_port", s.ListenPort, 1, 65535),
		within("destination_port", s.DestinationPort, 1, 65535),
		s.HealthCheck.validate(),
		p.checkHTTP(s),
	); err != nil {
		return err
	}
	used := map[int]bool{}
	for _, each := range b.Services {
		for _, port := range each.ports() {
			if used[port] {
				return fail("source_port_already_used", "source port %d is already used", port)
			}
			used[port] = true
		}
	}
	return p.checkTypeLimits(b)
}

var (
	cookieName = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]{1,100}$")
	statusCode = regexp.MustCompile(`^[0-9?*]{1,3}$`)
)

func (p *Project) checkHTTP(s Service) error {
	secure := s.Protocol == protocolHTTPS
	switch {
	case s.Protocol == protocolTCP:
		return nil
	case secure != (len(s.HTTP.Certificates) > 0):
		return invalid("http.certificates", "https needs a certificate, and http takes none")
	case s.HTTP.RedirectHTTP && !secure:
		return invalid("http.redirect_http", "is only for https")
	case !cookieName.MatchString(s.HTTP.CookieName):
		return invalid("http.cookie_name", "is no valid cookie name")
	}
	for _, id := range s.HTTP.Certificates {
		if p.certificates.get(id) == nil {
			return invalid("http.certificates", "certificate %d was not found", id)
		}
	}
	return cmp.Or(within("http.cookie_lifetime", s.HTTP.CookieLifetime, 30, 86400),
		within("http.timeout_idle", s.HTTP.TimeoutIdle, 30, 300))
}

func (h HealthCheck) validate() error {
	switch {
	case h.Protocol != protocolTCP && h.Protocol != protocolHTTP:
		return invalid("health_check.protocol", "must be tcp or http")
	case h.Protocol == protocolHTTP &&
		(!strings.HasPrefix(h.HTTP.Path, "/") || strings.ContainsAny(h.HTTP.Path, " \t\r\n")):
		return invalid("health_check.http.path", "must start with a slash and hold no whitespace")
	case strings.ContainsAny(h.HTTP.Domain, ` %\`):
		return invalid("health_check.http.domain", "must hold no space, percent sign or backslash")
	case slices.ContainsFunc(h.HTTP.StatusCodes, func(code string) bool { return !statusCode.MatchString(code) }):
		return invalid("health_check.http.status_codes", "must be codes such as 200 or 2??")
	}
	return cmp.Or(
		within("health_check.port", h.Port, 1, 65535),
		within("health_check.interval", h.Interval, 3, 60),
		within("health_check.timeout", h.Timeout, 1, h.Interval),
		within("health_check.retries", h.Retries, 1, 5),
	)
}
