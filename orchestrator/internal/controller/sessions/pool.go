package sessions

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"reflect"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/transport"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/loop"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/metrics"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/share"
	"github.com/spanlb/spanlb/orchestrator/internal/model/accounts"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Options configure a Pool.
type Options struct {
	View   *cluster.View
	Events events.EventRecorder
	Log    logr.Logger
	// Namespace holds the credentials.
	Namespace  string
	Kubernetes *rest.Config
	// Transport, if not nil, wraps each account's HTTP transport.
	Transport transport.WrapperFunc
	// TakeOver is the install whose balancers this one inherits.
	TakeOver string
	// Resync is the time between listings, and Timeout the deadline of one call.
	Resync, Timeout time.Duration
	// Workers is how many calls an account may have under way.
	Workers int
}

// Pool reconciles CloudAccounts into Sessions.
type Pool struct {
	Options
	// OnUpdate is called when a session's state of a region has changed. The region "" means all.
	OnUpdate func(account, region string)
	// OnResync is called in its place when the only news is a fresh listing.
	OnResync func(account, region string)

	ctx     context.Context
	loop    *loop.Loop
	running sync.WaitGroup

	mu       sync.Mutex
	sessions map[string]*Session
	// unaffected holds the accounts that a new RegionalBalancer need not requeue: they
	// already have their finalizer, and have no orphan that it could take over.
	unaffected sync.Map
}

// NewPool makes a pool whose sessions end with ctx.
func NewPool(ctx context.Context, informers cache.Cache, o Options) (*Pool, error) {
	p := &Pool{Options: o, ctx: ctx, sessions: map[string]*Session{}}
	var err error
	if p.loop, err = loop.New("cloudaccount", 2, o.Log, p); err != nil {
		return nil, err
	}
	return p, errors.Join(
		p.loop.Watch(source.Kind(informers, &v1alpha1.CloudAccount{},
			&handler.TypedEnqueueRequestForObject[*v1alpha1.CloudAccount]{})),
		p.loop.Watch(source.Kind(informers, &corev1.Secret{}, handler.TypedEnqueueRequestsFromMapFunc(p.usersOf))),
	)
}

// Start runs the pool until its context ends.
func (p *Pool) Start() error {
	defer p.running.Wait()
	return p.loop.Start(p.ctx)
}

// Session returns an account's session, or nil if it has none yet.
func (p *Pool) Session(account string) *Session {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sessions[account]
}

// WorldChanged is part of cluster.Listener.
func (*Pool) WorldChanged(context.Context) {}

// ServiceChanged is part of cluster.Listener.
func (*Pool) ServiceChanged(types.NamespacedName) {}

// BalancerChanged keeps the accounts' finalizers current.
func (p *Pool) BalancerChanged(before, after *v1alpha1.RegionalBalancer) {
	if before == nil {
		if _, unaffected := p.unaffected.Load(after.Spec.Account); !unaffected {
			p.loop.AddSoon(types.NamespacedName{Name: after.Spec.Account})
		}
	} else if after == nil {
		p.loop.AddSoon(types.NamespacedName{Name: before.Spec.Account})
	}
}

func (p *Pool) usersOf(_ context.Context, secret *corev1.Secret) []reconcile.Request {
	var requests []reconcile.Request
	for name, account := range p.View.World().Accounts {
		if account.Spec.CredentialsSecret == secret.Name {
			requests = append(requests, reconcile.Request{NamespacedName: types.NamespacedName{Name: name}})
		}
	}
	return requests
}

func (p *Pool) updated(account, region string) {
	p.loop.Add(types.NamespacedName{Name: account})
	p.OnUpdate(account, region)
}

// Reconcile opens an account and writes what its session knows. It does no
// cloud I/O.
func (p *Pool) Reconcile(ctx context.Context, r reconcile.Request) (reconcile.Result, error) {
	p.unaffected.Delete(r.Name)
	var object v1alpha1.CloudAccount
	err := p.View.Client.Get(ctx, r.NamespacedName, &object)
	if apierrors.IsNotFound(err) {
		p.replace(r.Name, nil)
		metrics.ForgetAccount(r.Name)
		return reconcile.Result{}, nil
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	session := p.open(ctx, accounts.Read(p.View.Catalog, &object))
	// A refused finalizer must not keep the status from being written.
	err = cmp.Or(p.keepFinalizer(ctx, &object), p.report(ctx, &object, session))
	if err == nil && controllerutil.ContainsFinalizer(&object, v1alpha1.Finalizer) && object.Status.OrphanCount == 0 {
		p.unaffected.Store(r.Name, struct{}{})
	}
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		// The watch event for the newer version requeues the account.
		err = nil
	}
	return reconcile.Result{}, err
}

// open returns the account's session, making a new one if anything that the
// driver was given has changed.
func (p *Pool) open(ctx context.Context, account *accounts.Account) *Session {
	config, err := cluster.WithCredentials(ctx, p.View.Client, p.Namespace, account)
	old := p.Session(account.Name)
	if old != nil && old.Driver != nil && err == nil && reflect.DeepEqual(old.config, config) {
		return old
	}
	s := &Session{
		pool: p, name: account.Name, provider: account.Spec.Provider, config: config, fingerprint: fingerprint(config),
		scopes: map[string]*scope{}, admitted: map[providers.Owner]struct{}{},
	}
	wanted := make(chan struct{})
	s.searchWanted, s.search = wanted, sync.OnceFunc(func() { close(wanted) })
	connections := http.DefaultTransport.(*http.Transport).Clone()
	connections.MaxIdleConnsPerHost = p.Workers
	if err == nil {
		config.Transport = share.Counted(metrics.Counted(s.name, transport.Wrappers(p.Transport)(connections)))
		config.Kubernetes, config.Controller = p.Kubernetes, true
		config.ReportBudget = func(n int) { metrics.Budget.WithLabelValues(s.name).Set(float64(n)) }
		s.Driver, err = account.Cloud.Open(config)
	}
	if err != nil {
		if old != nil && old.Driver == nil && old.lastErr.Error() == err.Error() {
			return old
		}
		s.Driver, s.lastErr, s.stop = nil, err, func() {}
		p.replace(s.name, s)
		p.OnUpdate(s.name, "")
		return s
	}
	runCtx, stop := context.WithCancel(p.ctx)
	s.stop = stop
	p.replace(s.name, s)
	p.running.Go(func() {
		defer connections.CloseIdleConnections()
		s.run(runCtx)
	})
	return s
}

func (p *Pool) replace(account string, s *Session) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if old := p.sessions[account]; old != nil {
		old.stop()
	}
	if p.sessions[account] = s; s == nil {
		delete(p.sessions, account)
	}
}
