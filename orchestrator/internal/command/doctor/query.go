package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/miekg/dns"
)

// stubResolver asks the servers of a net.Resolver for the record types that package net cannot look up.
type stubResolver struct {
	dial    func(ctx context.Context, network, address string) (net.Conn, error)
	servers []string
}

func newStubResolver(r *net.Resolver, resolvConf string) stubResolver {
	// Package net has the same default.
	s := stubResolver{dial: new(net.Dialer).DialContext, servers: []string{"127.0.0.1"}}
	if r != nil && r.Dial != nil {
		s.dial = r.Dial
	}
	if config, err := dns.ClientConfigFromFile(resolvConf); err == nil && len(config.Servers) > 0 {
		s.servers = config.Servers
	}
	return s
}

// ask returns a reply that has the records or says that there are none. Any other reply is an error.
func (s stubResolver) ask(ctx context.Context, name string, qtype uint16) (reply *dns.Msg, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	query := new(dns.Msg).SetQuestion(name+".", qtype).SetEdns0(1232, true)
	// Without this, a validating resolver answers only SERVFAIL when the DS is wrong.
	query.CheckingDisabled = true
	// Each server is asked twice, since a packet may be lost.
	for _, server := range slices.Repeat(s.servers, 2) {
		if reply, err = s.exchange(ctx, "udp", server, query); err == nil || ctx.Err() != nil {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("looking up the %s records of %s failed: %w", dns.Type(qtype), name, err)
	}
	return reply, nil
}

func (s stubResolver) exchange(ctx context.Context, network, server string, query *dns.Msg) (*dns.Msg, error) {
	conn, err := s.dial(ctx, network, net.JoinHostPort(server, "53"))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	client := dns.Client{Timeout: 4 * time.Second}
	reply, _, err := client.ExchangeWithConnContext(ctx, query, &dns.Conn{Conn: conn})
	switch {
	// A reply that was cut inside a record comes with an error.
	case reply != nil && reply.Truncated && network == "udp":
		return s.exchange(ctx, "tcp", server, query)
	case err != nil:
		return nil, err
	case reply.Truncated:
		return nil, errors.New("the answer is truncated")
	case reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError:
		return nil, fmt.Errorf("the server answered %s", dns.RcodeToString[reply.Rcode])
	case len(reply.Answer) == 0 && !reply.RecursionAvailable && !reply.Authoritative:
		return nil, errors.New("the server only refers to others")
	}
	return reply, nil
}

// recordsAt returns the records of one type and name. Those behind a CNAME belong to another zone.
func recordsAt[T dns.RR](name string, section []dns.RR) (all []T) {
	for _, rr := range section {
		if record, ok := rr.(T); ok && dns.CanonicalName(rr.Header().Name) == dns.CanonicalName(name) {
			all = append(all, record)
		}
	}
	return all
}
