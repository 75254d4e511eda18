// Package source keeps what the server reads from a file or a URL up to date.
package source

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/spanlb/spanlb/dnsname/internal/metrics"
)

const (
	// fileInterval is the time between looks at a file. Polling also sees Kubernetes swap a volume's links, and
	// writes to a network file system.
	fileInterval = 2 * time.Second
	// A failed download is tried again ever later, since providers cap the downloads per day.
	firstRetry    = 10 * time.Second
	lastRetry     = 2 * time.Hour
	fetchInterval = 24 * time.Hour
	fetchTimeout  = 15 * time.Minute
)

// Source is one input of the server.
type Source struct {
	// Name labels the log's lines and the metric.
	Name    string
	MaxSize int64
	// Load takes the contents into use. If it fails, the last good ones must stay in use.
	Load func([]byte) error
}

// Open loads a file, and returns a function that loads each change until its context ends.
func (s Source) Open(path string) (follow func(context.Context), _ error) {
	seen, _ := os.Stat(path)
	if err := s.loadFile(path); err != nil {
		return nil, err
	}
	metrics.LoadFailing.WithLabelValues(s.Name).Set(0)
	return func(ctx context.Context) {
		for pause(ctx, fileInterval) {
			now, _ := os.Stat(path)
			if !sameVersion(seen, now) {
				seen = now
				s.report(ctx, s.loadFile(path))
			}
		}
	}, nil
}

func sameVersion(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime()) && a.Mode() == b.Mode()
}

func (s Source) loadFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := s.load(file, info.Size()); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// Fetch downloads the contents now and daily, until ctx ends.
func (s Source) Fetch(ctx context.Context, address string) {
	for wait, retry := time.Duration(0), firstRetry; pause(ctx, wait); {
		err := s.download(ctx, address)
		if s.report(ctx, err); err != nil {
			wait, retry = retry, min(3*retry, lastRetry)
		} else {
			wait, retry = fetchInterval, firstRetry
		}
	}
}

func (s Source) download(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return withoutURL(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return withoutURL(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the download was answered with status %d", response.StatusCode)
	}
	return s.load(response.Body, max(response.ContentLength, 0))
}

// withoutURL keeps only the causes that cannot quote the URL, which may hold a token. net/http's own errors do, also
// when a server repeats it in a bad reply.
func withoutURL(err error) error {
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return network
	}
	if certificate, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return certificate
	}
	return errors.New("the download timed out, broke off, or met a bad reply or redirect")
}

// load reads r, which is expected to hold size bytes.
func (s Source) load(r io.Reader, size int64) error {
	// The process makes little garbage, so the collector would keep several versions of a database for long.
	debug.FreeOSMemory()
	defer debug.FreeOSMemory()
	if size <= s.MaxSize {
		// With room for all of it, a large database is not held twice while the buffer grows.
		contents := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
		if n, err := contents.ReadFrom(io.LimitReader(r, s.MaxSize+1)); err != nil {
			return fmt.Errorf("reading it failed after %d bytes: %w", n, err)
		} else if n <= s.MaxSize {
			return s.Load(contents.Bytes())
		}
	}
	return fmt.Errorf("it has more than the %d bytes that are allowed", s.MaxSize)
}

func (s Source) report(ctx context.Context, err error) {
	logger, failing := log.FromContext(ctx).WithValues("source", s.Name), metrics.LoadFailing.WithLabelValues(s.Name)
	switch {
	case ctx.Err() != nil:
	case err != nil:
		failing.Set(1)
		logger.Error(err, "Not loaded; the last good version, if there was one, stays in use")
	default:
		failing.Set(0)
		logger.Info("Loaded a new version")
	}
}

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
