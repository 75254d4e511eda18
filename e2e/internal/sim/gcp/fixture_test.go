package gcp_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/jwt"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/gcp"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

const (
	region = "regions/us-central1"
	zone   = "zones/us-central1-b"

	address  = region + "/addresses/web"
	check    = region + "/healthChecks/web"
	group    = zone + "/networkEndpointGroups/web"
	service  = region + "/backendServices/web"
	rule     = region + "/forwardingRules/web"
	clients  = "global/firewalls/web"
	checkers = "global/firewalls/web-checks"
	subnet   = region + "/subnetworks/default"
)

// instant makes every operation end within its request.
var instant = gcp.Options{OperationTime: -1, HealthDelay: -1}

// fixture is a cloud with the servers a and b, which are the VMs vm-1001 and vm-1002.
type fixture struct {
	testing.TB
	*simtest.Env
	cloud  *gcp.Cloud
	url    string
	client *http.Client
	a, b   sim.Server
}

func start(t *testing.T, options gcp.Options) *fixture {
	t.Parallel()
	env := simtest.New(t)
	return serve(t, env, gcp.New(env.World, options))
}

func serve(t testing.TB, env *simtest.Env, cloud *gcp.Cloud) *fixture {
	f := &fixture{TB: t, Env: env, cloud: cloud}
	f.url = f.Start(f.cloud)
	f.login(f.cloud.Key(f.url))
	f.a, f.b = f.AddServer(f.cloud, "a", "us-central1"), f.AddServer(f.cloud, "b", "us-central1")
	return f
}

func (f *fixture) config(key []byte) *jwt.Config {
	var file map[string]string
	if err := json.Unmarshal(key, &file); err != nil {
		f.Fatal(err)
	}
	return &jwt.Config{
		Email: file["client_email"], PrivateKey: []byte(file["private_key"]), TokenURL: file["token_uri"],
		Scopes: []string{"https://www.googleapis.com/auth/compute"},
	}
}

func (f *fixture) login(key []byte) {
	token, err := f.config(key).TokenSource(context.Background()).Token()
	if err != nil {
		f.Fatal(err)
	}
	f.client = oauth2.NewClient(context.Background(), oauth2.StaticTokenSource(token))
}

// reply has the fields that tests read, of all kinds of reply.
type reply struct {
	code int
	raw  string

	Name, SelfLink, Status, Address, IPAddress, PortRange string
	Fingerprint, LabelFingerprint, NextPageToken          string
	Users, Unreachables                                   []string
	Labels                                                map[string]string
	Items                                                 json.RawMessage
	HealthStatus                                          []struct{ Instance, HealthState, IPv6HealthState string }
	Quotas                                                []struct {
		Metric       string
		Limit, Usage float64
	}
	Error struct {
		Errors []struct{ Reason, Code string }
	}
}

// outcome is "200", or such as "404 notFound" for a refusal and "200 QUOTA_EXCEEDED" for a failed operation.
func (r reply) outcome() string {
	if errs := r.Error.Errors; len(errs) > 0 {
		return fmt.Sprint(r.code, " ", errs[0].Reason, errs[0].Code)
	}
	return fmt.Sprint(r.code)
}

func (r reply) names() string {
	var items []struct{ Name string }
	_ = json.Unmarshal(r.Items, &items) // an empty list has none
	var names []string
	for _, item := range items {
		names = append(names, item.Name)
	}
	return strings.Join(names, " ")
}

// send takes a path in the project, or a link. A lost reply has the code 0.
func (f *fixture) send(method, path, body string) (r reply) {
	f.Helper()
	if !strings.HasPrefix(path, "https://") {
		path = strings.TrimSuffix(gcp.Link(path), "/")
	}
	url := strings.Replace(path, "https://www.googleapis.com", f.url, 1)
	req, err := http.NewRequestWithContext(f.Context(), method, url, strings.NewReader(body))
	if err != nil {
		f.Fatal(err)
	}
	resp, err := f.client.Do(req)
	if err != nil {
		return r
	}
	defer resp.Body.Close()
	raw, _ := io.ReadAll(resp.Body)
	if err := json.Unmarshal(raw, &r); err != nil {
		f.Fatalf("%s %s: %v in %s", method, path, err, raw)
	}
	r.code, r.raw = resp.StatusCode, string(raw)
	return r
}

func (f *fixture) await(op reply) reply {
	for op.Status == "RUNNING" {
		op = f.send("POST", op.SelfLink+"/wait", "")
	}
	return op
}

// expect sends a request, waits for its operation if it has one, and checks the outcome.
func (f *fixture) expect(outcome, method, path, body string) reply {
	f.Helper()
	r := f.send(method, path, body)
	if strings.Contains(r.SelfLink, "/operations/") {
		r = f.await(r)
	}
	if r.outcome() != outcome {
		f.Fatalf("%s %s %s: got %s, want %s: %s", method, path, body, r.outcome(), outcome, r.raw)
	}
	return r
}

func (f *fixture) do(method, path, body string) reply {
	f.Helper()
	return f.expect("200", method, path, body)
}

func (f *fixture) get(path string) reply {
	f.Helper()
	return f.do("GET", path, "")
}

// insertion returns the collection and the body that create the resource at path.
func insertion(path, fields string) (collection, body string) {
	i := strings.LastIndex(path, "/")
	return path[:i], strings.TrimSuffix(`{"name":"`+path[i+1:]+`",`+fields, ",") + "}"
}

func (f *fixture) tryCreate(outcome, path, fields string) reply {
	f.Helper()
	collection, body := insertion(path, fields)
	return f.expect(outcome, "POST", collection, body)
}

func (f *fixture) create(path, fields string) {
	f.Helper()
	f.tryCreate("200", path, fields)
}

// patch adds the current fingerprint, if the resource has one.
func (f *fixture) patch(outcome, path, fields string) {
	f.Helper()
	if fingerprint := f.get(path).Fingerprint; fingerprint != "" {
		fields += `,"fingerprint":"` + fingerprint + `"`
	}
	f.expect(outcome, "PATCH", path, "{"+fields+"}")
}

const (
	checkFields = `"type":"HTTP","httpHealthCheck":{"port":10256,"requestPath":"/healthz"},
		"checkIntervalSec":1,"timeoutSec":1`
	groupFields = `"networkEndpointType":"GCE_VM_IP","network":"global/networks/default","subnetwork":"` + subnet + `"`
	toService   = `"backendService":"` + service + `",`
	bothVMs     = `{"networkEndpoints":[{"instance":"vm-1001"},{"instance":"vm-1002"}]}`
	firstVM     = `{"networkEndpoints":[{"instance":"vm-1001"}]}`
)

var serviceFields = `"healthChecks":["` + check + `"],"backends":[{"group":"` + gcp.Link(group) + `"}]`

// backends creates all of a balancer that lies behind its forwarding rules.
func (f *fixture) backends(moreServiceFields string) {
	f.Helper()
	f.create(check, checkFields)
	f.create(group, groupFields)
	f.do("POST", group+"/attachNetworkEndpoints", bothVMs)
	f.create(service, serviceFields+","+moreServiceFields)
}

// balancer creates an external one for TCP port 80, open to all, and returns its URL.
func (f *fixture) balancer() string {
	f.Helper()
	f.backends(`"description":"{\"spanlb-name\":\"web\"}"`)
	f.create(address, "")
	vip := f.get(address).Address
	f.create(clients, `"destinationRanges":["`+vip+`"],"allowed":[{"IPProtocol":"tcp","ports":["80"]}]`)
	f.create(checkers, `"sourceRanges":["35.191.0.0/16","209.85.152.0/22","209.85.204.0/22"],
		"allowed":[{"IPProtocol":"tcp","ports":["10256"]}]`)
	f.create(rule, toService+`"IPAddress":"web","ports":["80"]`)
	return "http://" + vip + ":80/"
}

// nodes starts both servers' backends on ports, and returns those of their health port.
func (f *fixture) nodes(ports ...int) (a, b *simtest.Backend) {
	for _, port := range ports {
		f.Backend(f.a, port)
		f.Backend(f.b, port)
	}
	return f.Backend(f.a, 10256), f.Backend(f.b, 10256)
}

// health is the API's word for each endpoint and family, joined by spaces.
func (f *fixture) health() string {
	var states []string
	for _, s := range f.do("POST", service+"/getHealth", `{"group":"`+gcp.Link(group)+`"}`).HealthStatus {
		states = append(states, strings.Fields(s.HealthState+" "+s.IPv6HealthState)...)
	}
	return strings.Join(states, " ")
}

func (f *fixture) hostPort(rulePath string, port uint16) string {
	text, _, _ := strings.Cut(f.get(rulePath).IPAddress, "/")
	return netip.AddrPortFrom(netip.MustParseAddr(text), port).String()
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}
