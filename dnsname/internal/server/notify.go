package server

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/dnsname/internal/metrics"
)

const (
	notifyTimeout = 2 * time.Second
	notifyTries   = 5
)

// notify tells the secondaries of changes, at most once a second.
func (s *Server) notify(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	// Each secondary has its own loop, so that a dead one delays no other.
	var pending []chan struct{}
	for _, secondary := range s.options.Notify {
		due := make(chan struct{}, 1)
		pending = append(pending, due)
		wg.Go(func() { s.notifyOne(ctx, secondary, due) })
	}
	for len(pending) > 0 && await(ctx, s.zone.changes) {
		// Wait for the next second. The serial is the Unix time, so a secondary may already hold the current serial
		// without this change.
		if !pause(ctx, time.Until(time.Now().Truncate(time.Second).Add(time.Second))) || !s.zone.Valid(time.Now()) {
			continue
		}
		for _, due := range pending {
			select {
			case due <- struct{}{}:
			default:
			}
		}
	}
}

func (s *Server) notifyOne(ctx context.Context, secondary string, due <-chan struct{}) {
	for await(ctx, due) {
		err := s.sendNotify(ctx, secondary)
		for try := 1; err != nil && try < notifyTries && pause(ctx, time.Second); try++ {
			err = s.sendNotify(ctx, secondary)
		}
		if ctx.Err() != nil {
			return
		}
		metrics.Notifies.WithLabelValues(metrics.Result(err)).Inc()
		if err != nil {
			logr.FromContextOrDiscard(ctx).Error(err,
				"A secondary did not accept NOTIFY; it will follow at its next refresh", "secondary", secondary)
		}
	}
}

func (s *Server) sendNotify(ctx context.Context, secondary string) error {
	apex, _, err := dns.UnpackDomainName(s.zone.apex, 0)
	if err != nil {
		return err
	}
	key := s.options.Key
	client := dns.Client{Timeout: notifyTimeout, TsigSecret: map[string]string{key.name: key.secret}}
	// Secondaries accept NOTIFY only from the address they transfer from.
	if own := s.Addr().Addr(); !own.IsUnspecified() {
		client.Dialer = &net.Dialer{Timeout: notifyTimeout, LocalAddr: &net.UDPAddr{IP: own.AsSlice()}}
	}
	m := new(dns.Msg).SetNotify(apex).SetTsig(key.name, key.algorithm, fudge, time.Now().Unix())
	response, _, err := client.ExchangeContext(ctx, m, secondary)
	if err == nil && response.Rcode != dns.RcodeSuccess {
		return fmt.Errorf("it answered %s", dns.RcodeToString[response.Rcode])
	}
	return err
}

// await waits for a signal, and reports whether ctx is still live.
func await(ctx context.Context, signal <-chan struct{}) bool {
	select {
	case <-ctx.Done():
		return false
	case <-signal:
		return true
	}
}
