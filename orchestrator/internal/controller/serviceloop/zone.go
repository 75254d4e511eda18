package serviceloop

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/spanlb/spanlb/orchestrator/internal/pause"
)

// Zone is the DNS zone that serves the stable names.
type Zone interface {
	// Answers reports whether any of the zone's servers may still answer with
	// one of the addresses. It may block.
	Answers(ctx context.Context, hostname string, addresses []netip.Addr) (bool, error)
	// AnswersNow is Answers without the addresses that are kept for when other regions fail.
	AnswersNow(ctx context.Context, hostname string, addresses []netip.Addr) (bool, error)
	// Trouble returns an error that affects all names. Failed returns the errors of single names.
	Trouble() error
	Failed() map[string]error
	// NotSteered says why clients do not get their nearest region, or returns "". It may block.
	NotSteered(ctx context.Context) string
}

const steeringInterval = 30 * time.Second

// notSteered returns the last result of Zone.NotSteered. The zone's servers are asked only once a Service needs it.
func (l *Loop) notSteered() string {
	l.steeringWatched.Do(func() {
		go func() {
			for live := true; live; live = pause.For(l.ctx, steeringInterval) {
				if now := l.Zone.NotSteered(l.ctx); now != *l.whyNotSteered.Swap(&now) {
					l.WorldChanged(l.ctx)
				}
			}
		}()
	})
	return *l.whyNotSteered.Load()
}

// watchZone requeues Services when publishing their names starts or stops failing.
func (l *Loop) watchZone() {
	for lastErr := fmt.Sprint(l.Zone.Trouble()); pause.For(l.ctx, time.Second); {
		if now := fmt.Sprint(l.Zone.Trouble()); now != lastErr {
			lastErr = now
			l.WorldChanged(l.ctx)
		}
		now := l.Zone.Failed()
		before := *l.failedNames.Swap(&now)
		for _, failed := range []map[string]error{before, now} {
			for hostname := range failed {
				labels := strings.Split(hostname, ".")
				if len(labels) > 2 && fmt.Sprint(before[hostname]) != fmt.Sprint(now[hostname]) {
					l.loop.Add(types.NamespacedName{Namespace: labels[1], Name: labels[0]})
				}
			}
		}
	}
}

func (l *Loop) failedName(hostname string) error {
	if hostname == "" {
		return nil
	}
	return (*l.failedNames.Load())[hostname]
}
