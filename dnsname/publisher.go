package dnsname

import (
	"context"
	"errors"
	"maps"
	"net/netip"

	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	managermetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/spanlb/spanlb/dnsname/internal/catalog"
	"github.com/spanlb/spanlb/dnsname/internal/endpoints"
	"github.com/spanlb/spanlb/dnsname/internal/metrics"
	"github.com/spanlb/spanlb/dnsname/internal/probe"
	"github.com/spanlb/spanlb/dnsname/internal/records"
	"github.com/spanlb/spanlb/dnsname/internal/server"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func init() { managermetrics.Registry.MustRegister(metrics.All) }

var errNotSynced = errors.New("the RegionalBalancers have not been read yet")

// Publisher keeps the stable names in step with the RegionalBalancers. Its
// methods may be called from any goroutine.
type Publisher struct {
	settings *settings
	// replica is nil when this process publishes nothing itself.
	replica *replica
	// writer and arrivals are nil without external-dns.
	writer   *endpoints.Writer
	arrivals *arrivals
}

// Attach adds to mgr what c asks for: the server, which runs in every replica,
// and the writer of DNSEndpoints, which runs in the leader. It opens the server's
// sockets at once, and they close when mgr stops.
func Attach(mgr manager.Manager, c Config) (*Publisher, error) {
	s, err := c.parse()
	if err != nil {
		return nil, err
	}
	p := &Publisher{settings: s}
	if s.Listen == "" && !s.ExternalDNS {
		return p, nil
	}
	if err := v1alpha1.AddToScheme(mgr.GetScheme()); err != nil {
		return nil, err
	}
	r := &replica{
		settings: s,
		cache:    mgr.GetCache(),
		api:      mgr.GetAPIReader(),
		log:      mgr.GetLogger().WithName("dns"),
		catalog: catalog.New(s.Zone.suffix, probe.Ranges{Public: s.ProbePublic, Others: s.ProbeRanges},
			s.ProbeInterval),
		synced:  make(chan struct{}),
		stopped: make(chan struct{}),
	}
	p.replica, r.catalog.SkipVIPs = r, s.InCluster
	if s.ExternalDNS {
		if err := p.attachWriter(mgr); err != nil {
			return nil, err
		}
	}
	if s.Listen != "" {
		r.zone = server.NewZone(s.Apex, s.apexNameServers(), s.Hostmaster, s.Expiry)
		r.catalog.Subscribe(r.zone.Put)
		if err := r.openSources(); err != nil {
			return nil, err
		}
		if err := mgr.AddReadyzCheck("dns", r.ready); err != nil {
			return nil, err
		}
		if r.server, err = server.Listen(s.Listen, r.zone, s.server); err != nil {
			return nil, err
		}
	}
	if err := mgr.Add(r); err != nil {
		if r.server != nil {
			r.server.Close()
		}
		return nil, err
	}
	return p, nil
}

func (p *Publisher) attachWriter(mgr manager.Manager) (err error) {
	r := p.replica
	p.writer, err = endpoints.New(mgr.GetConfig(), mgr.GetHTTPClient(), p.settings.Namespace,
		p.settings.Zone.clusterID, r.catalog)
	if err != nil {
		return err
	}
	p.writer.Route53 = p.settings.Route53
	r.catalog.Subscribe(p.writer.Changed)
	p.arrivals = &arrivals{source: r.catalog, lacking: p.settings.inquiry.Lacking}
	// The manager runs a RunnableFunc in the leader only.
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		select {
		case <-r.synced:
			go p.arrivals.run(ctx)
			p.writer.Run(log.IntoContext(ctx, r.log))
		case <-ctx.Done():
		}
		return nil
	}))
}

// Answers reports whether any of the zone's servers may still answer hostname with any of addrs, counting standby
// addresses and any weight. It returns an error if no server has the addresses but one could not be queried, and may
// block for five seconds. It returns false if no way of publishing is configured.
func (p *Publisher) Answers(ctx context.Context, hostname string, addrs []netip.Addr) (bool, error) {
	return p.answers(ctx, hostname, addrs, false)
}

// AnswersNow is Answers without the standby addresses, which include those of a drained region.
func (p *Publisher) AnswersNow(ctx context.Context, hostname string, addrs []netip.Addr) (bool, error) {
	return p.answers(ctx, hostname, addrs, true)
}

func (p *Publisher) answers(ctx context.Context, hostname string, addrs []netip.Addr, now bool) (bool, error) {
	if hostname == "" || len(addrs) == 0 {
		return false, nil
	}
	plain := make([]netip.Addr, len(addrs))
	for i, a := range addrs {
		plain[i] = a.Unmap()
	}
	if r := p.replica; r != nil {
		if !r.isSynced() {
			return false, errNotSynced
		}
		set, _ := r.catalog.Lookup(hostname)
		if records.Overlap(set.Flat(), plain) || !now && records.Overlap(set.Published, plain) {
			return true, nil
		}
	}
	var writerErr error
	if p.writer != nil {
		var holds bool
		if holds, writerErr = p.writer.Holds(hostname, plain); holds {
			return true, nil
		}
	}
	servers := p.settings.inquiry
	servers.Now = now
	found, err := servers.Answers(ctx, hostname, plain)
	if found {
		return true, nil
	}
	return false, errors.Join(writerErr, err)
}

// NotSteered says why clients do not get their nearest region from all of the zone's servers, or returns "". It may
// block for five seconds.
func (p *Publisher) NotSteered(ctx context.Context) string {
	const noDatabase = "has no --dns-client-ranges, and no geo database from --dns-geo-db or, so far, --dns-geo-url"
	switch s := p.settings; {
	case s.ExternalDNS && !s.Route53:
		return "external-dns publishes all regions for every client; if the zone is at Route 53, " +
			"set --external-dns-route53"
	case len(s.TransferTo) > 0:
		return "secondaries answer every client with all regions; use replicas of spanlb's server instead"
	case s.Listen != "" && (p.replica.zone.Locator == nil || !p.replica.zone.Locator.Ready()):
		return "the DNS server " + noDatabase
	case s.Route53:
		return ""
	}
	if host := p.settings.inquiry.NotSteering(ctx, p.settings.Zone.suffix); host != "" {
		return "the DNS server " + host + " is a secondary, or " + noDatabase
	}
	return ""
}

// Trouble returns the error, if any, that keeps all names from being published. It does no I/O.
func (p *Publisher) Trouble() error {
	if p.writer == nil {
		return nil
	}
	return p.writer.Trouble()
}

// Failed returns, by hostname, the errors that keep individual names from being published, among them
// [ErrNotInDNS]. It does no I/O.
func (p *Publisher) Failed() map[string]error {
	if p.writer == nil {
		return nil
	}
	// A failed write is the cause of a name's absence, so it wins.
	failed := p.arrivals.overdue()
	maps.Copy(failed, p.writer.Failed())
	return failed
}

// Verdicts returns whether each of a name's addresses passes this process's probes. It leaves out those without a
// result, and does no I/O.
func (p *Publisher) Verdicts(hostname string) map[netip.Addr]bool {
	if p.replica == nil {
		return nil
	}
	return p.replica.catalog.Verdicts(hostname)
}

// OnVerdict sets a function to call when a name's verdicts change. It must neither block nor call the Publisher.
func (p *Publisher) OnVerdict(changed func(hostname string)) {
	if p.replica != nil {
		p.replica.catalog.OnVerdict(changed)
	}
}

// Outlast keeps the server answering after the manager has stopped, until the
// API server answers again or ctx ends. A leader that cannot reach the API server
// loses its lease and must stop driving clouds, but a restart would forget the
// records. Outlast returns at once if there is nothing to answer from.
func (p *Publisher) Outlast(ctx context.Context) error {
	if r := p.replica; r != nil && r.server != nil && r.isSynced() {
		return r.serveUntilReconnected(ctx)
	}
	return nil
}
