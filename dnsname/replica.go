package dnsname

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/spanlb/spanlb/dnsname/internal/catalog"
	"github.com/spanlb/spanlb/dnsname/internal/metrics"
	"github.com/spanlb/spanlb/dnsname/internal/server"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	heartbeat   = 10 * time.Second
	pingTimeout = 5 * time.Second
)

// replica is what every process runs, leader or not: it follows the
// RegionalBalancers, probes their addresses, and serves them if it has a server.
type replica struct {
	settings *settings
	cache    cache.Cache
	api      client.Reader
	log      logr.Logger
	catalog  *catalog.Catalog
	// zone and server are nil without a server.
	zone            *server.Zone
	server          *server.Server
	synced, stopped chan struct{}
	// surveyed is set once the addresses of the first sync have been probed.
	surveyed atomic.Bool
	// followers each keep something up to date without the API server, until their context ends.
	followers []func(context.Context)
}

// GetCache makes the manager start the replica together with the caches, not after they have synced. Until the sync,
// queries then get SERVFAIL and not a timeout.
func (r *replica) GetCache() cache.Cache { return r.cache }

// Start runs until ctx ends.
func (r *replica) Start(ctx context.Context) error {
	defer close(r.stopped)
	ctx = log.IntoContext(ctx, r.log)
	var wg sync.WaitGroup
	defer wg.Wait()
	r.follow(ctx, &wg)
	if r.server != nil {
		r.log.Info("Serving DNS", "address", r.server.Addr().String(), "apex", r.settings.Apex)
		if len(r.settings.nameServers) == 0 {
			r.log.Info("Set --dns-nameservers before delegating the zone to this server")
		}
		wg.Go(func() { r.server.Serve(ctx) })
	}
	if !r.catalog.Follow(ctx, r.cache) {
		return nil
	}
	r.confirm()
	close(r.synced)
	wg.Go(func() {
		r.catalog.Survey(ctx)
		r.surveyed.Store(true)
	})

	// A disconnected watch looks the same as an idle one. Only a successful request proves that the records are still
	// current.
	connected := true
	for r.pause(ctx) {
		err := r.pingAPIServer(ctx)
		if err == nil {
			r.confirm()
		} else if connected && ctx.Err() == nil {
			r.log.Error(err, "Lost the API server; going on with the last known records",
				"expiry", r.settings.Expiry.String())
		}
		connected = err == nil
	}
	return nil
}

func (r *replica) serveUntilReconnected(ctx context.Context) error {
	select {
	case <-r.stopped:
	case <-ctx.Done():
		return nil
	}
	// Listen before pinging, since a request to an unresponsive API server takes seconds.
	srv, err := server.Listen(r.server.Addr().String(), r.zone, r.settings.server)
	if err != nil {
		return err
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(log.IntoContext(ctx, r.log))
	defer cancel()
	wg.Go(func() { srv.Serve(ctx) })
	r.follow(ctx, &wg)
	if r.pingAPIServer(ctx) == nil {
		return nil
	}
	r.log.Info("Serving DNS from the last known records until the API server is back")
	for r.pause(ctx) && r.zone.Valid(time.Now()) {
		if r.pingAPIServer(ctx) == nil {
			break
		}
	}
	return nil
}

func (r *replica) follow(ctx context.Context, wg *sync.WaitGroup) {
	wg.Go(func() { r.catalog.Probe(ctx) })
	for _, follower := range r.followers {
		wg.Go(func() { follower(ctx) })
	}
}

// pause waits for the next heartbeat, and reports whether ctx is still live.
func (r *replica) pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(min(heartbeat, r.settings.Expiry/4)):
		return true
	}
}

func (r *replica) pingAPIServer(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	return r.api.List(ctx, &v1alpha1.RegionalBalancerList{}, client.Limit(1))
}

func (r *replica) confirm() {
	metrics.LastContact.SetToCurrentTime()
	if r.zone != nil {
		r.zone.Confirm(time.Now())
	}
}

func (r *replica) isSynced() bool {
	select {
	case <-r.synced:
		return true
	default:
		return false
	}
}

func (r *replica) ready(*http.Request) error {
	if !r.zone.Valid(time.Now()) {
		return errors.New("the zone is not synced, or has expired")
	}
	if !r.surveyed.Load() {
		// During a rollout, this replica would otherwise bring a dead region back into the answers.
		return errors.New("the addresses have not been probed yet")
	}
	return nil
}
