package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/spanlb/spanlb/dnsname"
)

// dnsFlags say how the stable names are published.
type dnsFlags struct {
	// direct holds the flags that need no parsing here.
	direct          dnsname.Config
	probeRanges     []string
	clientRanges    []string
	transferTo      []string
	transferKeyFile string
	renameFrom      string
}

// bind adds the controller's DNS flags.
func (f *dnsFlags) bind(fs *pflag.FlagSet) {
	f.bindServer(fs, "")
	fs.BoolVar(&f.direct.ExternalDNS, "external-dns", false,
		"write DNSEndpoint objects for external-dns, in the controller's namespace")
	fs.BoolVar(&f.direct.Route53, "external-dns-route53", false,
		"external-dns writes to Route 53, so steer clients with its geoproximity records")
	fs.StringSliceVar(&f.direct.CheckServers, "dns-check-servers", nil, "servers (host[:port]) that must have "+
		"dropped an address before its balancer drains; by default the zone's name servers and --dns-notify")
}

func (f *dnsFlags) bindServer(fs *pflag.FlagSet, listen string) {
	c := &f.direct
	fs.StringVar(&c.Listen, "dns-listen", listen,
		"host:port of the authoritative DNS server, UDP and TCP; empty means no server")
	fs.StringVar(&f.renameFrom, "rename-from", "", "to change --zone or --control-plane-region: "+
		"how the stable names ended until now, such as c1.eu.lb.example.com")
	fs.StringVar(&c.Apex, "dns-apex", "", "name delegated to the server, "+
		"if it is <cluster-id>.<control-plane-region>.<zone> or its parent and not the zone")
	fs.StringSliceVar(&c.NameServers, "dns-nameservers", nil,
		"the zone's NS records, each name or name=address; names inside the zone need an address")
	fs.StringVar(&c.Hostmaster, "dns-hostmaster", "", "mail address in the SOA record (default hostmaster@<zone>)")
	fs.DurationVar(&c.Expiry, "dns-expiry", dnsname.DefaultExpiry, "how long answers go on without the API server")
	fs.IntVar(&c.RateLimit, "dns-rate-limit", 200, "equal UDP answers a second to one client network; 0 means no limit")
	fs.StringSliceVar(&f.transferTo, "dns-transfer-to", nil,
		"addresses or CIDRs that may transfer the zone; needs --dns-transfer-key-file")
	fs.StringVar(&f.transferKeyFile, "dns-transfer-key-file", "",
		"file with the TSIG key for transfers, as hmac-sha256:name:base64")
	fs.StringSliceVar(&c.Notify, "dns-notify", nil, "secondaries (host[:port]) to tell of each change")
	fs.DurationVar(&c.ProbeInterval, "dns-probe-interval", dnsname.DefaultProbeInterval,
		"time between probes of an address, and their timeout")
	fs.StringVar(&c.GeoURL, "dns-geo-url", "", "URL to fetch the geo database from daily, in place of --dns-geo-db")
	fs.StringVar(&c.KeyFile, "dnssec-key-file", "", "file with the keys that sign the zone; reloaded when it changes")
	f.bindExplained(fs)
}

// bindExplained adds the flags that `explain` shares with the server.
func (f *dnsFlags) bindExplained(fs *pflag.FlagSet) {
	fs.StringSliceVar(&f.probeRanges, "dns-probe-ranges", []string{"public"},
		"addresses that may be probed: CIDRs, public, or none")
	fs.StringVar(&f.direct.GeoDB, "dns-geo-db", "",
		"city or country database in MMDB form that says where clients are; a server reloads it when it changes")
	fs.StringSliceVar(&f.clientRanges, "dns-client-ranges", nil,
		"where the clients of your own networks are, each CIDR=provider/region or CIDR=latitude,longitude")
}

func (f *dnsFlags) config(zone dnsname.Zone, namespace string) (dnsname.Config, error) {
	c := f.direct
	c.Zone, c.Namespace, c.InCluster = zone, namespace, os.Getenv("KUBERNETES_SERVICE_HOST") != ""
	c.GeoURL = strings.TrimSpace(c.GeoURL) // A Secret that was made from a file ends in a newline.
	for _, s := range f.probeRanges {
		switch s {
		case "public":
			c.ProbePublic = true
		case "none":
			if len(f.probeRanges) > 1 {
				return dnsname.Config{}, errors.New("--dns-probe-ranges: none cannot stand beside other ranges")
			}
		default:
			p, err := parseDNSRange(s)
			if err != nil {
				return dnsname.Config{}, fmt.Errorf("--dns-probe-ranges: %w, nor public or none", err)
			}
			c.ProbeRanges = append(c.ProbeRanges, p)
		}
	}
	var err error
	if c.ClientRanges, err = parseClientRanges(f.clientRanges); err != nil {
		return dnsname.Config{}, fmt.Errorf("--dns-client-ranges: %w", err)
	}
	for _, s := range f.transferTo {
		p, err := parseDNSRange(s)
		if err != nil {
			return dnsname.Config{}, fmt.Errorf("--dns-transfer-to: %w", err)
		}
		c.TransferTo = append(c.TransferTo, p)
	}
	if f.transferKeyFile != "" {
		key, err := os.ReadFile(f.transferKeyFile)
		if err != nil {
			return dnsname.Config{}, fmt.Errorf("--dns-transfer-key-file: %w", err)
		}
		if c.TransferKey = strings.TrimSpace(string(key)); c.TransferKey == "" {
			return dnsname.Config{}, fmt.Errorf("--dns-transfer-key-file: %s is empty", f.transferKeyFile)
		}
	}
	return c, c.Validate()
}

func parseDNSRange(s string) (netip.Prefix, error) {
	s = strings.TrimSpace(s)
	if a, err := netip.ParseAddr(s); err == nil {
		return netip.PrefixFrom(a, a.BitLen()), nil
	}
	p, err := netip.ParsePrefix(s)
	if err != nil {
		return p, fmt.Errorf("%q is not an address or a CIDR such as 192.0.2.0/24", s)
	}
	return p.Masked(), nil
}

func newDNSCommand() *cobra.Command {
	var (
		names   nameFlags
		process processFlags
		flags   dnsFlags
		delay   time.Duration
	)
	cmd := &cobra.Command{
		Use:   "dns",
		Short: "Serve the stable names, without the controller",
		Long: `Serve the stable names from the cluster's RegionalBalancers, leaving out
regions that fail their probes. It only reads RegionalBalancers, needs no cloud
credentials, and can run as any number of replicas.`,
		Example: "  spanlb dns --zone lb.example.com --cluster-id c1 --control-plane-region eu \\\n" +
			"    --dns-nameservers ns1.example.com,ns2.example.com",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			zone, err := names.zone()
			if err != nil {
				return err
			}
			config, err := flags.config(zone, process.namespace)
			if err != nil {
				return err
			}
			if config.Listen == "" {
				return errors.New("--dns-listen is empty: give a host:port such as :5353")
			}
			kubernetes, err := process.connect()
			if err != nil {
				return err
			}
			mgr, err := process.newManager(kubernetes, manager.Options{})
			if err != nil {
				return err
			}
			if err := names.checkOnceSynced(mgr, flags.renameFrom); err != nil {
				return err
			}
			if _, err := dnsname.Attach(mgr, config); err != nil {
				return err
			}
			return runAndDelayShutdown(cmd.Context(), mgr, delay)
		},
	}
	names.bind(cmd.Flags())
	process.bind(cmd.Flags())
	flags.bindServer(cmd.Flags(), ":5353")
	cmd.Flags().DurationVar(&delay, "shutdown-delay", 0,
		"how long to go on answering after SIGTERM, while /readyz fails")
	return cmd
}

// runAndDelayShutdown runs mgr until delay after ctx has ended. kube-proxy leaves a UDP flow with a terminating Pod
// until that Pod is not ready, so a preStop hook alone would lose the flow's queries.
func runAndDelayShutdown(ctx context.Context, mgr manager.Manager, delay time.Duration) error {
	if err := mgr.AddReadyzCheck("shutdown", func(*http.Request) error { return ctx.Err() }); err != nil {
		return err
	}
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	context.AfterFunc(ctx, func() { time.AfterFunc(delay, stop) })
	return runManager(running, mgr)
}
