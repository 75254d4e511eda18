package sim_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

// counter is the smallest cloud: a POST adds one, and a GET lists the total.
type counter struct {
	*simtest.Env
	t     *testing.T
	url   string
	total atomic.Int32
}

func newCounter(t *testing.T) *counter {
	t.Parallel()
	c := &counter{Env: simtest.New(t), t: t}
	c.url = c.Start(c)
	return c
}

func (*counter) Provider() string           { return "counter" }
func (*counter) AddServer(sim.Server) error { return nil }
func (*counter) RemoveServer(string)        {}
func (*counter) Close() error               { return nil }
func (*counter) Balancers() []sim.Balancer  { return []sim.Balancer{{Provider: "counter", Name: "one"}} }

func (c *counter) ServeHTTP(rw http.ResponseWriter, r *http.Request) {
	write := r.Method == http.MethodPost
	c.Serve(rw, r, sim.Call{
		Provider: "counter", Region: "north", Credential: "secret", Operation: r.Method, Write: write, Listing: !write,
		Handle: func(rw http.ResponseWriter, _ *http.Request, _ sim.Effects) {
			if write {
				c.total.Add(1)
			}
			_, _ = fmt.Fprint(rw, c.total.Load())
		},
		Refuse: func(rw http.ResponseWriter, r sim.Refusal) { rw.WriteHeader(r.Status) },
	})
}

// call returns the status and body, or "cut".
func call(t *testing.T, method, url, body string) string {
	req, _ := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "cut"
	}
	defer func() { _ = resp.Body.Close() }()
	text, _ := io.ReadAll(resp.Body)
	return strings.TrimSpace(fmt.Sprint(resp.StatusCode, " ", string(text)))
}

func (c *counter) want(method, want string) {
	c.t.Helper()
	if got := call(c.t, method, c.url, ""); got != want {
		c.t.Errorf("%s answered %q, want %q", method, got, want)
	}
}

func (c *counter) waitTotal(want int32) {
	c.t.Helper()
	simtest.Becomes(c.t, c.total.Load, want)
}

func TestFaults(t *testing.T) {
	for name, tc := range map[string]struct {
		faults []sim.Fault
		want   [4]string // for GET, POST, POST, GET
	}{
		"none":          {nil, [4]string{"200 0", "200 1", "200 2", "200 2"}},
		"throttle once": {[]sim.Fault{{Kind: sim.Throttle, Count: 1}}, [4]string{"429", "200 1", "200 2", "200 2"}},
		"second write": {[]sim.Fault{{Kind: sim.ServerError, WritesOnly: true, Skip: 1}},
			[4]string{"200 0", "200 1", "500", "200 1"}},
		"revoked": {[]sim.Fault{{Kind: sim.RevokedToken, Credential: "secret"}},
			[4]string{"401", "401", "401", "401"}},
		"lost reply":    {[]sim.Fault{{Kind: sim.LostReply, Count: 1}}, [4]string{"200 0", "cut", "200 2", "200 2"}},
		"lost to a 504": {[]sim.Fault{{Kind: sim.LostReply, Status: 504}}, [4]string{"200 0", "504", "504", "200 2"}},
		"stale listing": {[]sim.Fault{{Kind: sim.StaleListing}}, [4]string{"200 0", "200 1", "200 2", "200 0"}},
		"dead region":   {[]sim.Fault{{Kind: sim.DeadRegion, Region: "north"}}, [4]string{"503", "503", "503", "503"}},
		"one after next": {[]sim.Fault{{Kind: sim.Throttle, Count: 1}, {Kind: sim.ServerError, Count: 1}},
			[4]string{"429", "500", "200 1", "200 1"}},
		"aimed elsewhere": {[]sim.Fault{
			{Kind: sim.Throttle, Provider: "x"}, {Kind: sim.Throttle, Region: "x"},
			{Kind: sim.Throttle, Credential: "x"}, {Kind: sim.Throttle, Operation: "x"},
		}, [4]string{"200 0", "200 1", "200 2", "200 2"}},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCounter(t)
			for _, f := range tc.faults {
				c.Inject(f)
			}
			for i, method := range []string{"GET", "POST", "POST", "GET"} {
				c.want(method, tc.want[i])
			}
		})
	}
}

func TestLateCommit(t *testing.T) {
	c := newCounter(t)
	commit := c.Inject(sim.Fault{Kind: sim.LateCommit})
	c.want("POST", "cut")
	c.want("GET", "200 0")
	commit()
	c.waitTotal(1)

	c.Inject(sim.Fault{Kind: sim.LateCommit, Delay: time.Millisecond, Status: 504})
	c.want("POST", "504")
	c.waitTotal(2)
}

func TestHangEndsWithoutCommit(t *testing.T) {
	c := newCounter(t)
	c.Inject(sim.Fault{Kind: sim.Hang})
	result := make(chan string)
	go func() { result <- call(t, "POST", c.url, "") }()
	simtest.Becomes(t, func() int { return c.Faults()[0].Hits }, 1)
	c.ClearFaults()
	if got := <-result; got != "cut" {
		t.Errorf("the hanging write ended with %q", got)
	}
	c.want("GET", "200 0")
}

func TestLatency(t *testing.T) {
	c := newCounter(t)
	const delay = 100 * time.Millisecond
	c.Inject(sim.Fault{Kind: sim.Latency, Delay: delay})
	began := time.Now()
	c.want("GET", "200 0")
	if took := time.Since(began); took < delay {
		t.Errorf("the request took only %v", took)
	}
}

func TestHooksDropEitherSideOfTheCommit(t *testing.T) {
	c := newCounter(t)
	drop := func(sim.Request) sim.Verdict { return sim.Drop }
	c.SetHooks(sim.Hooks{BeforeWrite: drop})
	c.want("POST", "cut")
	c.want("GET", "200 0")
	c.SetHooks(sim.Hooks{AfterWrite: drop})
	c.want("POST", "cut")
	c.SetHooks(sim.Hooks{})
	c.want("POST", "200 2")

	var got []string
	for _, r := range c.Writes() {
		got = append(got, fmt.Sprint(r.Status, r.Committed))
	}
	if want := []string{"0 false", "0 true", "200 true"}; !slices.Equal(got, want) {
		t.Errorf("the log has %v, want %v", got, want)
	}
}

func TestControlAPI(t *testing.T) {
	c := newCounter(t)
	control := httptest.NewServer(c.Handler(c))
	defer control.Close()
	want := func(method, path, body, prefix string) {
		t.Helper()
		if got := call(t, method, control.URL+path, body); !strings.HasPrefix(got, prefix) {
			t.Errorf("%s %s %s answered\n%s\nwant\n%s", method, path, body, got, prefix)
		}
	}
	want("GET", "/balancers", "",
		`200 [{"provider":"counter","region":"","id":"","name":"one","addresses":[],"targets":[],`)
	want("GET", "/requests", "", "200 []")
	want("POST", "/faults", `{"kind":"throttle","provider":"counter","delay":"2s"}`, `201 {"id":1}`)
	c.want("POST", "429")
	want("GET", "/faults", "", `200 [{"kind":"throttle","provider":"counter","id":1,"hits":1,"delay":"2s"}]`)
	want("GET", "/requests", "", `200 [{"provider":"counter","method":"POST","path":"/","write":true,"status":429,`)
	want("DELETE", "/faults/1", "", "204")
	want("DELETE", "/faults/1", "", "404")
	c.want("POST", "200 1")
	want("DELETE", "/requests", "", "204")
	want("GET", "/requests", "", "200 []")

	for body, cause := range map[string]string{
		`{"kind":"fire"}`:                      `unknown kind "fire"`,
		`{"kind":"hang","provider":"x"}`:       `unknown provider "x"`,
		`{"kind":"hang","regoin":"x"}`:         `json: unknown field "regoin"`,
		`{"kind":"hang","count":-1}`:           "skip, count and delay cannot be negative",
		`{"kind":"latency"}`:                   "latency needs a delay",
		`{"kind":"latency","delay":"2"}`:       `delay "2" is no duration`,
		`{"kind":"dead-region"}`:               "dead-region needs a region",
		`{"kind":"server-error","status":200}`: "status 200 is not between",
	} {
		want("POST", "/faults", body, "400 invalid fault: "+cause)
	}
	want("GET", "/faults", "", "200 []")
}
