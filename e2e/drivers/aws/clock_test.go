package aws

import (
	"cmp"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	awssim "github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/providers"
)

const latency = 50 * time.Millisecond

// inProcess answers requests without a socket, so that the test's clock can skip the waits.
type inProcess struct{ http.Handler }

func (p inProcess) RoundTrip(req *http.Request) (_ *http.Response, err error) {
	defer func() {
		// This is how the simulator drops a connection.
		if cause := recover(); cause == any(http.ErrAbortHandler) {
			err = cmp.Or(req.Context().Err(), io.ErrUnexpectedEOF)
		} else if cause != nil {
			panic(cause)
		}
	}()
	reply := httptest.NewRecorder()
	req = req.Clone(req.Context())
	req.Body, req.Host = cmp.Or(req.Body, io.ReadCloser(http.NoBody)), req.URL.Host
	p.ServeHTTP(reply, req)
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	return reply.Result(), nil
}

// onTheTestsClock runs a test under AWS's rate limits, with latency, on a clock that skips every wait. No traffic flows
// and no name resolves.
func onTheTestsClock(t *testing.T, test func(*world)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		env := simtest.NewWith(t, sim.Options{TimeScale: 1, NoTraffic: true, Latency: latency})
		w := &world{Env: env, t: t, servers: map[string]sim.Server{}, cloud: strictCloud(env, awssim.Delays{})}
		t.Cleanup(func() {
			env.Close()
			must(0, w.cloud.Close())(t)
			time.Sleep(time.Minute) // The simulator stops at its next tick.
		})
		w.cloud.SetLimits(awssim.DefaultLimits())
		w.account = providers.Account{
			Name: "aws", Endpoint: "http://127.0.0.1:1", Transport: inProcess{w.cloud},
			Credentials: secret(awssim.AccessKeyID, awssim.SecretAccessKey),
		}
		w.region = w.cloud.Region(ireland)
		w.net = w.region.Network()
		w.restart()
		test(w)
	})
}

func (w *world) restartWithFullBuckets() {
	w.cloud.SetLimits(awssim.DefaultLimits())
	w.restart()
	w.ResetRequests()
}
