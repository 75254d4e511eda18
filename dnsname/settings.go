package dnsname

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spanlb/spanlb/dnsname/internal/inquiry"
	"github.com/spanlb/spanlb/dnsname/internal/server"
)

const (
	maxNameServers   = 13
	minExpiry        = time.Second
	minProbeInterval = 100 * time.Millisecond
)

// settings is a Config, checked and with its defaults filled in.
type settings struct {
	Config
	nameServers []server.NameServer
	server      server.Options
	inquiry     inquiry.Inquiry
}

// Validate returns the error that Attach would return for an invalid c, without I/O. Its errors name the command's
// flags.
func (c Config) Validate() error {
	_, err := c.parse()
	return err
}

func (c Config) parse() (*settings, error) {
	s := &settings{Config: c}
	if c.Zone == (Zone{}) {
		if c.Listen != "" || c.ExternalDNS || len(c.CheckServers) > 0 || c.KeyFile != "" {
			return nil, errors.New("publishing names needs --zone, --cluster-id and --control-plane-region")
		}
		return s, nil
	}
	steps := []func() error{
		s.parseBasics, s.parseApex, s.parseNameServers, s.parseTransfers, s.parseInquiry, s.checkSources,
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *settings) parseBasics() error {
	s.Expiry, s.ProbeInterval = cmp.Or(s.Expiry, DefaultExpiry), cmp.Or(s.ProbeInterval, DefaultProbeInterval)
	s.server.RateLimit = s.RateLimit
	_, port, _ := net.SplitHostPort(s.Listen)
	_, portErr := strconv.ParseUint(port, 10, 16)
	switch {
	case s.Listen != "" && portErr != nil:
		return fmt.Errorf("--dns-listen: %q is not a host:port such as :5353", s.Listen)
	case s.Expiry < minExpiry:
		return fmt.Errorf("--dns-expiry: %s is less than %s", s.Expiry, minExpiry)
	case s.ProbeInterval < minProbeInterval:
		return fmt.Errorf("--dns-probe-interval: %s is less than %s", s.ProbeInterval, minProbeInterval)
	case s.RateLimit < 0:
		return fmt.Errorf("--dns-rate-limit: %d is negative; 0 means no limit", s.RateLimit)
	case s.ExternalDNS && s.Namespace == "":
		return errors.New("--external-dns needs --namespace, where its objects go")
	case s.Route53 && !s.ExternalDNS:
		return errors.New("--external-dns-route53 needs --external-dns")
	}
	return nil
}

func (s *settings) parseApex() (err error) {
	if s.Apex, err = domain(cmp.Or(s.Apex, s.Zone.name)); err != nil {
		return fmt.Errorf("--dns-apex: %w", err)
	}
	if !within(s.Zone.suffix, s.Apex) || !within(s.Apex, s.Zone.name) {
		return fmt.Errorf("--dns-apex: %q must be %s, %s or the name between them", s.Apex, s.Zone.name, s.Zone.suffix)
	}
	if s.Hostmaster == "" {
		// If hostmaster.<zone> would be too long for a DNS name, use a parent of the zone.
		for s.Hostmaster = s.Zone.name; len("hostmaster."+s.Hostmaster) > maxNameLength; {
			_, s.Hostmaster, _ = strings.Cut(s.Hostmaster, ".")
		}
		s.Hostmaster = "hostmaster@" + s.Hostmaster
	}
	user, host, _ := strings.Cut(s.Hostmaster, "@")
	host, err = domain(host)
	if err != nil || user == "" || len(user) > 63 || len(s.Hostmaster) > maxNameLength {
		return fmt.Errorf("--dns-hostmaster: %q is not a mail address such as hostmaster@example.com", s.Hostmaster)
	}
	s.Hostmaster = user + "@" + host
	return nil
}

func (s *settings) parseNameServers() error {
	for _, entry := range s.NameServers {
		if err := s.addNameServer(entry); err != nil {
			return fmt.Errorf("--dns-nameservers: %w", err)
		}
	}
	if len(s.nameServers) > maxNameServers {
		return fmt.Errorf("--dns-nameservers: at most %d are allowed", maxNameServers)
	}
	for _, ns := range s.nameServers {
		if within(ns.Name, s.Apex) && len(ns.Addrs) == 0 {
			return fmt.Errorf("--dns-nameservers: %s is inside the zone and needs an address: write %[1]s=192.0.2.1",
				ns.Name)
		}
	}
	return nil
}

func (s *settings) addNameServer(entry string) error {
	host, address, hasAddress := strings.Cut(strings.TrimSpace(entry), "=")
	name, err := domain(host)
	if err != nil {
		return err
	}
	if _, err := netip.ParseAddr(name); err == nil {
		return fmt.Errorf("an NS record holds a name, not an address: write ns1.%s=%s", s.Apex, name)
	}
	if below, ok := strings.CutSuffix(name, "."+s.Zone.suffix); ok && strings.Contains(below, ".") {
		return fmt.Errorf("%s could be a Service's name: use one such as ns1.%s", name, s.Apex)
	}
	i := slices.IndexFunc(s.nameServers, func(ns server.NameServer) bool { return ns.Name == name })
	if i < 0 {
		i, s.nameServers = len(s.nameServers), append(s.nameServers, server.NameServer{Name: name})
	}
	if hasAddress {
		addr, err := netip.ParseAddr(address)
		if err != nil {
			return fmt.Errorf("%q in %q is not an IP address", address, entry)
		}
		if addr = addr.Unmap(); !slices.Contains(s.nameServers[i].Addrs, addr) {
			s.nameServers[i].Addrs = append(s.nameServers[i].Addrs, addr)
		}
	}
	return nil
}

// apexNameServers returns the configured name servers. With none, it returns ns.<apex> at the listen address, which is
// enough to try the server out.
func (s *settings) apexNameServers() []server.NameServer {
	if len(s.nameServers) > 0 {
		return s.nameServers
	}
	ns := server.NameServer{Name: "ns." + s.Apex}
	if listen, err := netip.ParseAddrPort(s.Listen); err == nil && !listen.Addr().IsUnspecified() {
		ns.Addrs = []netip.Addr{listen.Addr().Unmap()}
	}
	return []server.NameServer{ns}
}

func (s *settings) parseTransfers() (err error) {
	switch {
	case s.TransferKey == "" && len(s.TransferTo) == 0 && len(s.Notify) == 0:
		return nil
	case s.TransferKey == "" || len(s.TransferTo) == 0:
		return errors.New("secondaries need both --dns-transfer-to and --dns-transfer-key-file")
	case s.Listen == "":
		return errors.New("secondaries need --dns-listen, a server to transfer the zone from")
	}
	s.server.TransferTo = s.TransferTo
	if s.server.Key, err = server.ParseKey(s.TransferKey); err != nil {
		return fmt.Errorf("the key in --dns-transfer-key-file is not usable: %w", err)
	}
	if s.server.Notify, err = hostPorts(s.Notify); err != nil {
		return fmt.Errorf("--dns-notify: %w", err)
	}
	return nil
}

func (s *settings) parseInquiry() error {
	servers, err := hostPorts(s.CheckServers)
	if err != nil {
		return fmt.Errorf("--dns-check-servers: %w", err)
	}
	if len(servers) == 0 {
		servers = slices.Clone(s.server.Notify)
		for _, ns := range s.nameServers {
			if len(ns.Addrs) == 0 {
				servers = append(servers, ns.Name+".:53")
			}
			for _, a := range ns.Addrs {
				servers = append(servers, netip.AddrPortFrom(a, 53).String())
			}
		}
		if s.ExternalDNS {
			s.inquiry.Discover = s.Zone.suffix
		}
	}
	slices.Sort(servers)
	s.inquiry.Servers, s.inquiry.Resolver = slices.Compact(servers), net.DefaultResolver
	s.inquiry.Route53 = s.Route53
	return nil
}

// hostPorts checks a list of servers, and adds port 53 to those with none.
func hostPorts(servers []string) ([]string, error) {
	var out []string
	for _, s := range servers {
		s = strings.TrimSpace(s)
		host, port, err := net.SplitHostPort(s)
		if err != nil {
			host, port = strings.Trim(s, "[]"), "53"
		}
		_, addrErr := netip.ParseAddr(host)
		_, nameErr := domain(host)
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || addrErr != nil && nameErr != nil {
			return nil, fmt.Errorf(
				"%q is not a host or host:port such as 192.0.2.1, [2001:db8::1]:53 or ns1.example.com", s)
		}
		out = append(out, net.JoinHostPort(host, port))
	}
	return out, nil
}

// within reports whether name is parent or lies below it.
func within(name, parent string) bool {
	return name == parent || strings.HasSuffix(name, "."+parent)
}
