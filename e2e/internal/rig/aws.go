package rig

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spanlb/spanlb/providers"
)

// awsRecorder sits in front of the AWS simulator. The simulator's request log cannot tell which
// balancer a write is for, or whether an error is a throttle, because AWS puts both in the bodies.
type awsRecorder struct {
	cloud     http.Handler
	throttled atomic.Int64

	mu sync.Mutex
	// services holds the Service of each target group, by the group's name.
	services map[string]string
	arrivals map[registration][]time.Time
}

type registration struct{ service, instance string }

func (t *awsRecorder) wrap(cloud http.Handler) http.Handler {
	t.cloud = cloud
	return t
}

func (t *awsRecorder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	arrived := time.Now()
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return // the client has gone
	}
	if form, err := url.ParseQuery(string(body)); err == nil {
		t.record(form, arrived)
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	t.cloud.ServeHTTP(throttleCounter{w, t}, r)
}

func (t *awsRecorder) record(form url.Values, arrived time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch form.Get("Action") {
	case "CreateTargetGroup":
		for key := range form {
			if tag, ok := strings.CutSuffix(key, ".Key"); ok && form.Get(key) == providers.TagPrefix+"svc" {
				t.services[form.Get("Name")] = form.Get(tag + ".Value")
			}
		}
	case "RegisterTargets":
		// An ARN ends in targetgroup/NAME/ID.
		group := path.Base(path.Dir(form.Get("TargetGroupArn")))
		for key := range form {
			if strings.HasSuffix(key, ".Id") {
				r := registration{t.services[group], form.Get(key)}
				t.arrivals[r] = append(t.arrivals[r], arrived)
			}
		}
	}
}

// throttleCounter relies on the simulator writing each reply whole.
type throttleCounter struct {
	http.ResponseWriter
	recorder *awsRecorder
}

func (c throttleCounter) Write(reply []byte) (int, error) {
	head := reply[:min(len(reply), 512)]
	if bytes.Contains(head, []byte("<Code>Throttling")) || bytes.Contains(head, []byte("<Code>RequestLimitExceeded")) {
		c.recorder.throttled.Add(1)
	}
	return c.ResponseWriter.Write(reply)
}

// Add creates a Service without starting a meter.
func (r *Rig) Add(ctx context.Context, s Service) error {
	if err := r.Client.Create(ctx, s.slice()); err != nil {
		return err
	}
	return r.Client.Create(ctx, s.object())
}

// Registrations returns when AWS was asked to add a node to a Service's target groups.
func (r *Rig) Registrations(service, node string) []time.Time {
	server, _ := r.Server(node)
	r.recorder.mu.Lock()
	defer r.recorder.mu.Unlock()
	return slices.Clone(r.recorder.arrivals[registration{service, path.Base(server.ProviderID)}])
}
