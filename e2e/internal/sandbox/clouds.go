package sandbox

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/e2e/internal/machines"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/sim/azure"
	"github.com/spanlb/spanlb/e2e/internal/sim/gcp"
	"github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/providers"
)

// CloudOptions are the simulators' own options.
type CloudOptions struct {
	Hetzner hetzner.Options
	Linode  linode.Options
	AWS     aws.Options
	GCP     gcp.Options
	Azure   azure.Options
	// HetznerNetwork, if set, names a private network to create. It holds the
	// servers and is the account's, so that internal balancers work.
	HetznerNetwork string
	// AWSAccount, GCPAccount and AzureAccount hold further options of those CloudAccounts.
	AWSAccount, GCPAccount, AzureAccount map[string]string
	// WrapAWS, if set, returns the handler that serves AWS's API in the simulator's place.
	WrapAWS func(simulator http.Handler) http.Handler
	// NoAccount lists the providers that get no CloudAccount.
	NoAccount []string
}

// Clouds are the simulators.
type Clouds struct {
	Hetzner *hetzner.Cloud
	Linode  *linode.Cloud
	AWS     *aws.Cloud
	GCP     *gcp.Cloud
	Azure   *azure.Cloud
	// The URLs are as in the CloudAccounts: Hetzner's ends in /v1.
	HetznerURL, LinodeURL, AWSURL, GCPURL, AzureURL string
}

func (c Clouds) all() []sim.Cloud { return []sim.Cloud{c.Hetzner, c.Linode, c.AWS, c.GCP, c.Azure} }

// Balancers lists what really exists in all clouds, whatever faults are on.
func (c Clouds) Balancers() []sim.Balancer { return sim.Balancers(c.all()...) }

// Leftovers lists what clients have made in the clouds, other than at AWS, and that no balancer uses. It ignores tags,
// so it also finds a resource that was never tagged.
func (c Clouds) Leftovers() []string {
	left := slices.Concat(c.GCP.Leftovers(), c.Azure.Leftovers())
	used := map[int64]bool{}
	for _, b := range c.Hetzner.LoadBalancers() {
		for _, s := range b.Services {
			for _, id := range s.HTTP.Certificates {
				used[id] = true
			}
		}
	}
	for _, certificate := range c.Hetzner.Certificates() {
		if !used[certificate.ID] {
			left = append(left, "Hetzner certificate "+certificate.Name)
		}
	}
	for _, f := range c.Linode.State().Firewalls {
		if len(f.Devices) == 0 {
			left = append(left, "Linode firewall "+f.Label)
		}
	}
	return left
}

// Everything lists all that clients have made in the clouds and not deleted.
func (c Clouds) Everything() []string {
	all := slices.Concat(c.Leftovers(), c.AWS.Leftovers())
	for _, b := range c.Balancers() {
		all = append(all, b.Provider+" balancer "+b.Name)
	}
	return all
}

// BalancersOf lists the balancers that are tagged with a Service's name.
func (c Clouds) BalancersOf(service string) []sim.Balancer {
	return slices.DeleteFunc(c.Balancers(), func(b sim.Balancer) bool {
		return Tags(b)[providers.TagPrefix+"svc"] != service
	})
}

// Tags returns a balancer's tags as pairs. Linode's are single strings of the form key:value.
func Tags(b sim.Balancer) map[string]string {
	pairs := map[string]string{}
	for key, value := range b.Tags {
		if value == "" {
			key, value, _ = strings.Cut(key, ":")
		}
		pairs[key] = value
	}
	return pairs
}

// Resynced returns a check that passes once a cloud has been read, from now on, in that many
// different seconds. By then the controller has done whatever it was going to do there.
func (s *Sandbox) Resynced(provider string, times int) func() error {
	from := time.Now()
	return func() error {
		seconds := map[int64]bool{}
		for _, r := range s.World.Requests() {
			if r.Provider == provider && !r.Write && r.Time.After(from) {
				seconds[r.Time.Unix()] = true
			}
		}
		return wait.That(len(seconds) >= times, "%s was read in %d of %d seconds", provider, len(seconds), times)
	}
}

func (s *Sandbox) startClouds(context.Context) (err error) {
	s.opts.Sim.TimeScale = cmp.Or(s.opts.Sim.TimeScale, DefaultTimeScale)
	s.World = sim.NewWorld(s.opts.Sim)
	s.Hetzner = hetzner.New(s.World, s.opts.Clouds.Hetzner)
	s.Linode = linode.New(s.World, s.opts.Clouds.Linode)
	s.AWS = aws.New(s.World, s.opts.Clouds.AWS)
	s.GCP = gcp.New(s.World, s.opts.Clouds.GCP)
	s.Azure = azure.New(s.World, s.opts.Clouds.Azure)
	for _, cloud := range s.all() {
		s.closeOnStop(cloud)
	}
	s.OnStop(s.World.Close)
	s.Fleet = machines.NewFleet(s.all()...)

	control := http.NewServeMux()
	control.Handle("/", s.World.Handler(s.all()...))
	control.HandleFunc("GET /listeners", s.serveListeners)
	control.HandleFunc("POST /addresses", s.serveReservation)
	var awsAPI http.Handler = s.AWS
	if wrap := s.opts.Clouds.WrapAWS; wrap != nil {
		awsAPI = wrap(awsAPI)
	}
	for url, handler := range map[*string]http.Handler{
		&s.SimURL: control, &s.HetznerURL: s.Hetzner, &s.LinodeURL: s.Linode,
		&s.GCPURL: s.GCP, &s.AzureURL: s.Azure,
	} {
		if *url, err = s.serve(handler); err != nil {
			return err
		}
	}
	s.HetznerURL += "/v1"
	return s.serveAWS(awsAPI)
}

// serveAWS serves the API over TCP and, on the same port, the names of Classic balancers over UDP.
func (s *Sandbox) serveAWS(api http.Handler) (err error) {
	for range 10 { // The UDP port may be taken.
		if s.AWSURL, err = s.serve(api); err != nil {
			return err
		}
		var conn net.PacketConn
		if conn, err = net.ListenPacket("udp", strings.TrimPrefix(s.AWSURL, "http://")); err == nil {
			go func() { _ = dns.ActivateAndServe(nil, conn, s.AWS) }() // ends at Close
			s.closeOnStop(conn)
			break
		}
	}
	return err
}

func (s *Sandbox) serve(handler http.Handler) (url string, err error) {
	listener, err := net.Listen("tcp", netip.AddrPortFrom(localhost, 0).String())
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }() // ends at Close
	s.closeOnStop(server)
	return "http://" + listener.Addr().String(), nil
}
