package ui

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/pause"
)

// source is the watched copy of one kind.
type source struct {
	toolscache.Store
	// changed is called when an object changes, and settled when the whole list comes or goes.
	changed, settled func()

	mu sync.Mutex
	// missing says why there is no list, and broken why the list that there is may be old.
	missing, broken error
}

func (s *source) state() (missing, broken error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.missing, s.broken
}

// run keeps the copy current until ctx ends.
func (s *source) run(ctx context.Context, c client.WithWatch, kind client.ObjectList, namespace string) {
	empty := func() client.ObjectList { return kind.DeepCopyObject().(client.ObjectList) }
	var delay time.Duration
	reflector := toolscache.NewReflectorWithOptions(listThenWatch{&toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			list := empty()
			err := c.List(ctx, list, &client.ListOptions{Namespace: namespace, Raw: &o})
			if err != nil {
				s.note(err, denied(err))
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			w, err := c.Watch(ctx, empty(), &client.ListOptions{Namespace: namespace, Raw: &o})
			if s.note(err, false); err == nil {
				delay = 0
			}
			return w, err
		},
	}}, nil, s, toolscache.ReflectorOptions{
		// By default a page would stay stale for up to a minute after the API server is back.
		Backoff: &wait.Backoff{Duration: time.Second, Factor: 1, Cap: time.Second, Steps: math.MaxInt},
	})
	for pause.For(ctx, delay) {
		// Both functions above have noted any error. Without one, the watch was too old to go on.
		_ = reflector.ListAndWatchWithContext(ctx)
		missing, broken := s.state()
		if denied(missing) || apierrors.IsForbidden(broken) {
			// An API server that is starting forbids everything for a moment.
			delay = min(2*delay+time.Second, deniedRetry)
		} else {
			delay = time.Second
		}
	}
}

// note records the result of a request. With gone, the caller may no longer see what was read before.
func (s *source) note(err error, gone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := fmt.Sprint(s.missing)
	if s.broken = err; gone {
		s.missing, s.broken = err, nil
	} else if s.missing != nil && err != nil {
		s.missing = err
	}
	if fmt.Sprint(s.missing) != before {
		s.settled()
	}
}

// listThenWatch keeps the reflector from streaming its first list, so that a list's errors come from one place.
type listThenWatch struct{ *toolscache.ListWatch }

func (listThenWatch) IsWatchListSemanticsUnSupported() bool { return true }

// The reflector calls these four, whose signatures are client-go's.

func (s *source) Add(object any) error    { defer s.changed(); return s.Store.Add(object) }
func (s *source) Update(object any) error { defer s.changed(); return s.Store.Update(object) }
func (s *source) Delete(object any) error { defer s.changed(); return s.Store.Delete(object) }

func (s *source) Replace(objects []any, version string) error {
	defer s.settled()
	err := s.Store.Replace(objects, version)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.missing = err
	return err
}
