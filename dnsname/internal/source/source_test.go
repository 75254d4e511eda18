package source

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/spanlb/spanlb/dnsname/internal/metrics"
)

// recorder accepts contents that begin with "good".
type recorder struct {
	*testing.T
	mu     sync.Mutex
	loaded []string
}

func (r *recorder) source() Source {
	return Source{Name: "test", MaxSize: 10, Load: func(b []byte) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if !strings.HasPrefix(string(b), "good") {
			return errors.New("bad")
		}
		r.loaded = append(r.loaded, string(b))
		return nil
	}}
}

func (r *recorder) wantAfter(d time.Duration, failing float64, loaded ...string) {
	r.Helper()
	time.Sleep(d)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	got := testutil.ToFloat64(metrics.LoadFailing.WithLabelValues("test"))
	if got != failing || !slices.Equal(r.loaded, loaded) {
		r.Fatalf("failing is %v with %q, want %v with %q", got, r.loaded, failing, loaded)
	}
}

func TestAFileIsFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, dir := &recorder{T: t}, t.TempDir()
		path := filepath.Join(dir, "link")
		// As in a Secret's volume, a link is swapped.
		write := func(contents string) {
			target, next := filepath.Join(dir, contents), path+".new"
			if err := errors.Join(os.WriteFile(target, []byte(contents), 0o600), os.Symlink(target, next),
				os.Rename(next, path)); err != nil {
				t.Fatal(err)
			}
		}
		if _, err := r.source().Open(path); err == nil {
			t.Fatal("a missing file was opened")
		}
		write("good1")
		follow, err := r.source().Open(path)
		if err != nil {
			t.Fatal(err)
		}
		go follow(t.Context())
		r.wantAfter(time.Minute, 0, "good1")
		for _, spoil := range []func(){
			func() { write("bad") }, func() { write("good but too long") }, func() { _ = os.Remove(path) },
		} {
			spoil()
			r.wantAfter(fileInterval, 1, "good1")
		}
		write("good2")
		r.wantAfter(fileInterval, 0, "good1", "good2")
	})
}

type transport func() (*http.Response, error)

func (f transport) RoundTrip(*http.Request) (*http.Response, error) { return f() }

func TestADownloadIsRetriedAndItsURLNeverLogged(t *testing.T) {
	replies := []string{"refuse", "403", "good but too long", "good1", "good2"}
	original := http.DefaultClient
	defer func() { http.DefaultClient = original }()
	http.DefaultClient = &http.Client{Transport: transport(func() (*http.Response, error) {
		reply := replies[0]
		switch replies = replies[1:]; reply {
		case "refuse":
			return nil, errors.New(`malformed HTTP status code "/city?token=secret"`)
		case "403":
			return &http.Response{StatusCode: http.StatusForbidden, Body: io.NopCloser(strings.NewReader("good"))}, nil
		}
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(reply))}, nil
	})}
	synctest.Test(t, func(t *testing.T) {
		r := &recorder{T: t}
		ctx, cancel := context.WithCancel(log.IntoContext(t.Context(), funcr.New(func(_, line string) {
			if strings.Contains(line, "secret") {
				t.Errorf("logged %s", line)
			}
		}, funcr.Options{})))
		defer cancel()
		go r.source().Fetch(ctx, "https://geo.example/city?token=secret")
		r.wantAfter(time.Minute, 1)
		r.wantAfter(time.Hour, 0, "good1")
		r.wantAfter(fetchInterval, 0, "good1", "good2")
	})
}
