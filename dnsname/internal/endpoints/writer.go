// Package endpoints keeps one DNSEndpoint for each stable name, for external-dns
// to publish.
package endpoints

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	externaldns "sigs.k8s.io/external-dns/apis/v1alpha1"

	"github.com/spanlb/spanlb/dnsname/internal/metrics"
	"github.com/spanlb/spanlb/dnsname/internal/records"
)

const (
	// resync is how often objects are listed, to undo edits by others.
	resync = 30 * time.Second
	// debounce is the delay that merges simultaneous changes in a Service's regions into one write.
	debounce       = 100 * time.Millisecond
	requestTimeout = 20 * time.Second
)

// retryBackoff spaces the retries after a failure. Its Cap is the longest that a newly installed CRD goes unnoticed.
var retryBackoff = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Cap: 10 * time.Second, Steps: math.MaxInt}

var errNoCRD = errors.New("the DNSEndpoint CRD (dnsendpoints.externaldns.k8s.io) is not installed: " +
	"install it from external-dns, or run without --external-dns")

// Source is the records to publish.
type Source interface {
	Hostnames() []string
	Lookup(hostname string) (records.Set, bool)
}

// Writer writes DNSEndpoints. It lists them instead of watching, as an informer
// on a kind that may be missing would hold up the manager's other caches.
type Writer struct {
	// Route53 gives steered names geoproximity records. Set it before Run.
	Route53 bool

	client               client.Client
	source               Source
	namespace, clusterID string
	wake                 chan struct{}

	mu sync.Mutex
	// dirty maps the names of objects to look at to their hostnames, which are
	// empty for objects that no Service wants.
	dirty map[string]string
	// existing is nil until a listing has succeeded.
	existing map[string]*externaldns.DNSEndpoint
	// listErr affects all names. failed holds the write errors of individual names, by hostname.
	listErr error
	failed  map[string]error
}

// New returns a Writer for the objects of one cluster id in one namespace.
func New(config *rest.Config, httpClient *http.Client, namespace, clusterID string, source Source) (*Writer, error) {
	scheme := runtime.NewScheme()
	if err := externaldns.AddToScheme(scheme); err != nil {
		return nil, err
	}
	// With a static REST mapping, a missing CRD gives a plain 404, and requests succeed as soon as it is installed.
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(externaldns.GroupVersion.WithKind(externaldns.DNSEndpointKind), meta.RESTScopeNamespace)
	c, err := client.New(config, client.Options{HTTPClient: httpClient, Scheme: scheme, Mapper: mapper})
	if err != nil {
		return nil, err
	}
	return &Writer{
		client: c, source: source, namespace: namespace, clusterID: clusterID, wake: make(chan struct{}, 1),
		failed: map[string]error{},
	}, nil
}

// Changed schedules a write of a name whose records have changed.
func (w *Writer) Changed(set records.Set) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.dirty == nil { // Not the leader.
		return
	}
	w.dirty[objectName(set.Name)] = set.Name
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// Trouble says why the last listing failed, if it did.
func (w *Writer) Trouble() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.listErr
}

// Failed says, by hostname, why a name's last write failed.
func (w *Writer) Failed() map[string]error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.failed)
}

// Holds reports whether a name's object still lists any of addrs.
func (w *Writer) Holds(hostname string, addrs []netip.Addr) (bool, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.existing == nil {
		return false, errors.Join(errors.New("the DNSEndpoints have not been read"), w.listErr)
	}
	obj := w.existing[objectName(hostname)]
	return obj != nil && records.Overlap(addresses(obj), addrs), nil
}

// Run writes until ctx ends. The source must be complete by then, since objects
// that it does not name are deleted.
func (w *Writer) Run(ctx context.Context) {
	w.mu.Lock()
	w.dirty = map[string]string{}
	w.mu.Unlock()

	backoff, retrying := retryBackoff, false
	full := time.NewTimer(0)
	defer full.Stop()
	for {
		var done bool
		select {
		case <-ctx.Done():
			return
		case <-w.wake:
			time.Sleep(debounce)
			if done = w.flush(ctx); done || retrying {
				continue // A pending retry covers what failed.
			}
		case <-full.C:
			err := w.list(ctx)
			w.report(ctx, err)
			done = err == nil && w.flush(ctx)
		}
		if retrying = !done; retrying {
			full.Reset(backoff.Step())
		} else {
			backoff = retryBackoff
			full.Reset(resync)
		}
	}
}

func (w *Writer) report(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil && (w.listErr == nil || w.listErr.Error() != err.Error()) {
		log.FromContext(ctx).Error(err, "Names are not reaching external-dns")
	}
	w.listErr = err
}

// list reads all objects again, and marks as dirty each one that exists or should exist.
func (w *Writer) list(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var list externaldns.DNSEndpointList
	err := w.client.List(ctx, &list, client.InNamespace(w.namespace), client.MatchingLabels{ownerLabel: w.clusterID})
	hostnames := w.source.Hostnames()

	w.mu.Lock()
	defer w.mu.Unlock()
	if apierrors.IsNotFound(err) {
		w.existing = nil
		return errNoCRD
	} else if err != nil {
		return fmt.Errorf("list DNSEndpoints in namespace %s: %w", w.namespace, err)
	}
	w.existing = map[string]*externaldns.DNSEndpoint{}
	for i := range list.Items {
		obj := &list.Items[i]
		obj.ManagedFields = nil
		w.existing[obj.Name] = obj
		if _, marked := w.dirty[obj.Name]; !marked {
			w.dirty[obj.Name] = ""
		}
	}
	for _, hostname := range hostnames {
		w.dirty[objectName(hostname)] = hostname
	}
	maps.DeleteFunc(w.failed, func(hostname string, _ error) bool { return w.dirty[objectName(hostname)] == "" })
	return nil
}

// flush writes the dirty objects, and reports whether all writes succeeded. A failure does not stop the others.
func (w *Writer) flush(ctx context.Context) bool {
	w.mu.Lock()
	dirty, listed := w.dirty, w.existing != nil
	w.dirty = map[string]string{}
	w.mu.Unlock()
	if !listed {
		return true // The next listing marks everything.
	}
	done := true
	for _, name := range slices.Sorted(maps.Keys(dirty)) {
		err := w.write(ctx, name, dirty[name])
		if done = done && err == nil; !errors.Is(err, errStale) && ctx.Err() == nil {
			w.recordWrite(ctx, name, dirty[name], err)
		}
	}
	return done
}

func (w *Writer) recordWrite(ctx context.Context, name, hostname string, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		delete(w.failed, hostname)
		return
	}
	if w.failed[hostname] == nil {
		log.FromContext(ctx).Error(err, "A name is not reaching external-dns", "dnsEndpoint", name)
	}
	w.failed[hostname] = fmt.Errorf("write DNSEndpoint %s/%s: %w", w.namespace, name, err)
}

// errStale causes a new listing, and is not reported as a failure.
var errStale = errors.New("the object has changed since it was read")

func (w *Writer) write(ctx context.Context, name, hostname string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	set, wanted := w.source.Lookup(hostname)
	w.mu.Lock()
	old := w.existing[name]
	w.mu.Unlock()

	var (
		obj *externaldns.DNSEndpoint
		err error
	)
	switch {
	case old == nil && !wanted, old != nil && wanted && reflect.DeepEqual(old.Spec, w.spec(set)):
		return nil
	case old == nil:
		obj = w.newObject(set)
		err = w.client.Create(ctx, obj)
	case wanted:
		// Patch, since an update would conflict: each status write by external-dns changes the resourceVersion.
		obj = old.DeepCopy()
		obj.Spec = w.spec(set)
		err = w.client.Patch(ctx, obj, client.MergeFrom(old))
	default:
		err = client.IgnoreNotFound(w.client.Delete(ctx, old, client.Preconditions{UID: &old.UID}))
	}
	metrics.EndpointWrites.WithLabelValues(metrics.Result(err)).Inc()
	if old != nil && (apierrors.IsNotFound(err) || apierrors.IsConflict(err)) {
		return errStale
	} else if err != nil {
		return err
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if obj == nil {
		delete(w.existing, name)
	} else {
		obj.ManagedFields = nil
		w.existing[name] = obj
	}
	return nil
}
