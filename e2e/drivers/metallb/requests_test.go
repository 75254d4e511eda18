package metallb_test

import (
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/providers"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// intercept answers with the status that decide gives, unless that is zero.
func (f *fixture) intercept(decide func(*http.Request) int) {
	f.account.Kubernetes.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			if status := decide(req); status != 0 {
				return &http.Response{
					StatusCode: status, Header: http.Header{"Retry-After": {"7"}},
					Body: io.NopCloser(strings.NewReader("")), Request: req,
				}, nil
			}
			return next.RoundTrip(req)
		})
	})
}

func TestAResyncSharesItsListings(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	specs := make([]providers.Spec, 5)
	for i := range specs {
		specs[i] = f.spec(fmt.Sprint("web-", i))
		f.serve(&specs[i])
	}
	sent := map[string]int{}
	f.intercept(func(req *http.Request) int {
		sent[req.Method+" "+path.Base(req.URL.Path)]++
		return 0
	})
	driver, since := f.open(), time.Now()
	_, err := driver.List(t.Context(), providers.Query{Cluster: "c1", Since: since})
	must.OK(t, err)
	for _, spec := range specs {
		spec.Since = since
		if out, err := driver.Ensure(t.Context(), spec); err != nil || out.Healthy == 0 {
			t.Errorf("%+v, %v", out, err)
		}
	}
	want := map[string]int{"GET services": 1, "GET servicel2statuses": 1, "GET servicebgpstatuses": 1}
	if diff := cmp.Diff(want, sent); diff != "" {
		t.Error(diff)
	}
}

func TestFaults(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	spec := f.spec("web")
	f.serve(&spec)
	var status, sent int
	f.intercept(func(*http.Request) int { sent++; return status })
	for code, kind := range map[int]providers.ErrorKind{
		429: providers.KindThrottled, 500: providers.KindRetry, 503: providers.KindRetry, 401: providers.KindNeedsUser,
	} {
		status, sent = code, 0
		driver := f.open()
		_, ensure := driver.Ensure(t.Context(), spec)
		_, check := driver.Check(t.Context(), providers.Query{})
		_, list := driver.List(t.Context(), providers.Query{})
		_, resolve := driver.Resolve(t.Context(), providers.Query{}, f.ip(16).String())
		calls := []error{ensure, check, list, resolve, driver.Delete(t.Context(), spec)}
		for i, err := range calls {
			e := providers.AsError(err)
			if e == nil || e.Kind != kind || kind == providers.KindThrottled && e.After != 7*time.Second {
				t.Errorf("status %d, call %d: %#v", code, i, e)
			}
		}
		if sent != len(calls) {
			t.Errorf("status %d: %d calls sent %d requests", code, len(calls), sent)
		}
	}
}

func TestChildrenCanGoAfterMetalLB(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	spec := f.spec("web")
	f.serve(&spec)
	f.intercept(func(req *http.Request) int {
		if strings.Contains(req.URL.Path, "metallb.io") {
			return http.StatusNotFound
		}
		return 0
	})
	f.wantRefusal(&spec, "MetalLBNotInstalled", "install")
	f.wantRefusal(new(f.spec("new")), "MetalLBNotInstalled", "install")
	_, err := f.open().Check(t.Context(), providers.Query{})
	must.OK(t, err)
	must.OK(t, f.open().Delete(t.Context(), spec))
}

// The rules are those that the manual lists.
func TestLeastPrivilege(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	kubeconfig, err := cluster.NewUser(t.Context(), f.name)
	must.OK(t, err)
	f.account.Kubernetes, err = clientcmd.BuildConfigFromFlags("", kubeconfig)
	must.OK(t, err)
	spec := f.spec("web")
	f.wantRefusal(&spec, providers.ReasonUnauthorized, `cannot get resource "services"`)

	_, err = cluster.NewUser(t.Context(), f.name,
		`{apiGroups: [""], resources: [services], verbs: [get, list, create, update, delete]}`,
		`{apiGroups: [""], resources: [events], verbs: [list]}`,
		`{apiGroups: [metallb.io], resources: [ipaddresspools, servicel2statuses, servicebgpstatuses], verbs: [list]}`)
	must.OK(t, err)
	wait.Eventually(t, func() error {
		_, err := f.open().Check(t.Context(), providers.Query{})
		return err
	})
	f.wantAddresses(&spec, f.ip(16))
	must.OK(t, f.open().Delete(t.Context(), spec))
}
