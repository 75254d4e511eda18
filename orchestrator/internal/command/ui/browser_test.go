package ui

import (
	"cmp"
	"context"
	"html"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/spanlb/spanlb/orchestrator/internal/command/status"
	"github.com/spanlb/spanlb/orchestrator/internal/testbed"
)

// browser reads the pages of a testbed as text. e2e/ui has the tests in a real one.
type browser struct {
	*testbed.Bed
	http.Handler
	// refusal may fail a request for a list, or for the lease, whose list is nil.
	refusal atomic.Pointer[func(client.ObjectList) error]
}

func open(bed *testbed.Bed, namespace string, refuse func(client.ObjectList) error) *browser {
	b := &browser{Bed: bed}
	b.refuse(refuse)
	try := func(list client.ObjectList) error {
		if refuse := *b.refusal.Load(); refuse != nil {
			return refuse(list)
		}
		return nil
	}
	caller := interceptor.NewClient(bed.Client, interceptor.Funcs{
		List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, o ...client.ListOption) error {
			return cmp.Or(try(list), c.List(ctx, list, o...))
		},
		Get: func(
			ctx context.Context, c client.WithWatch, key client.ObjectKey, into client.Object, _ ...client.GetOption,
		) error {
			if _, isLease := into.(*coordinationv1.Lease); isLease {
				return cmp.Or[error](try(nil), apierrors.NewNotFound(coordinationv1.Resource("leases"), key.Name))
			}
			return c.Get(ctx, key, into)
		},
		Watch: func(
			ctx context.Context, c client.WithWatch, list client.ObjectList, o ...client.ListOption,
		) (watch.Interface, error) {
			if err := try(list); err != nil {
				return nil, err
			}
			w, err := c.Watch(ctx, list, o...)
			if err == nil {
				time.AfterFunc(time.Minute, w.Stop) // As the commands' request timeout does.
			}
			return w, err
		},
	})
	query := status.Query{Catalog: bed.Catalog, Namespace: namespace}
	b.Handler = New(bed.Context(), Options{Query: query, Client: caller})
	b.Pass(time.Second)
	return b
}

func (b *browser) refuse(f func(client.ObjectList) error) { b.refusal.Store(&f) }

func (b *browser) get(path, etag string) *httptest.ResponseRecorder {
	request, response := httptest.NewRequest(http.MethodGet, "http://localhost"+path, nil), httptest.NewRecorder()
	request.Header.Set("If-None-Match", etag)
	b.ServeHTTP(response, request)
	return response
}

var inlineTag, otherTag = regexp.MustCompile(`</?(span|b|a|code)\b[^>]*>`), regexp.MustCompile(`<[^>]*>`)

func (b *browser) text(path string) string {
	text := otherTag.ReplaceAllString(inlineTag.ReplaceAllString(b.get(path, "").Body.String(), ""), " ")
	return html.UnescapeString(strings.Join(strings.Fields(text), " "))
}

// want checks that a page has the phrases, in that order.
func (b *browser) want(path string, phrases ...string) {
	b.Helper()
	rest := b.text(path)
	for _, phrase := range phrases {
		var found bool
		if _, rest, found = strings.Cut(rest, phrase); !found {
			b.Fatalf("%s lacks %q, or has it too early: %s", path, phrase, b.text(path))
		}
	}
}

func (b *browser) wantNot(path, phrase string) {
	b.Helper()
	if text := b.text(path); strings.Contains(text, phrase) {
		b.Fatalf("%s has %q: %s", path, phrase, text)
	}
}
