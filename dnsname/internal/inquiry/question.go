package inquiry

import (
	"context"
	"fmt"
	"net"
	"net/netip"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/dnsname/internal/records"
	"github.com/spanlb/spanlb/dnsname/internal/server"
)

// question is a name, asked for a client's network if that is valid.
type question struct {
	name   string
	subnet netip.Prefix
}

// questions returns what to ask to find addrs. At Route 53 that includes the witness, which lists all regions. As
// external-dns may write it and fail to write the name, the name is also asked for a client beside the balancer.
func (in Inquiry) questions(hostname string, addrs []netip.Addr) []question {
	all := []question{{name: hostname}}
	if witness := records.Witness(hostname); in.Route53 && witness != "" {
		all = append(all, question{name: witness})
	}
	if in.Route53 && len(addrs) > 0 {
		all = append(all, question{hostname, netip.PrefixFrom(addrs[0], min(addrs[0].BitLen()-8, 56)).Masked()})
	}
	return all
}

func (in Inquiry) ask(ctx context.Context, at netip.AddrPort, q question, qtype uint16) (*dns.Msg, error) {
	m := new(dns.Msg).SetQuestion(dns.Fqdn(q.name), qtype).SetEdns0(1232, false)
	m.RecursionDesired = false
	// Without this, a weighted answer from one of our own servers could miss the address.
	m.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_LOCAL{Code: server.OptionPublished}}
	if in.Now {
		m.IsEdns0().Option = append(m.IsEdns0().Option, &dns.EDNS0_LOCAL{Code: server.OptionAnswered})
	}
	if q.subnet.IsValid() {
		option := &dns.EDNS0_SUBNET{
			Code: dns.EDNS0SUBNET, Family: 2, SourceNetmask: uint8(q.subnet.Bits()), Address: q.subnet.Addr().AsSlice(),
		}
		if q.subnet.Addr().Is4() {
			option.Family = 1
		}
		m.IsEdns0().Option = append(m.IsEdns0().Option, option)
	}
	response, _, err := (&dns.Client{Timeout: udpTimeout}).ExchangeContext(ctx, m, at.String())
	if err != nil || response.Truncated {
		response, _, err = (&dns.Client{Net: "tcp"}).ExchangeContext(ctx, m, at.String())
	}
	switch {
	case err != nil:
		return nil, err
	case response.Rcode != dns.RcodeSuccess && response.Rcode != dns.RcodeNameError:
		return nil, fmt.Errorf("it answered %s", dns.RcodeToString[response.Rcode])
	case !response.Authoritative:
		return nil, fmt.Errorf("it is not authoritative for %s", q.name)
	}
	return response, nil
}

func answered(response *dns.Msg) (addrs []netip.Addr) {
	for _, rr := range response.Answer {
		var ip net.IP
		switch rr := rr.(type) {
		case *dns.A:
			ip = rr.A
		case *dns.AAAA:
			ip = rr.AAAA
		}
		if a, ok := netip.AddrFromSlice(ip); ok {
			addrs = append(addrs, a.Unmap())
		}
	}
	return addrs
}
