package azure_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/azure"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

const (
	region       = "westeurope"
	subscription = "/subscriptions/" + azure.Subscription
	standardIP   = `{"location":"westeurope","sku":{"name":"Standard"},
	"properties":{"publicIPAllocationMethod":"Static"}}`
)

var (
	web   = id("loadBalancers", "web")
	webIP = id("publicIPAddresses", "web")
	pool  = web + "/backendAddressPools/nodes"
	group = azure.DefaultSecurityGroup(region)
)

func id(kindsAndNames ...string) string { return azure.ID(azure.ResourceGroup, kindsAndNames...) }

// api is a cloud and a client that speaks to it in JSON text, so that the tests do not
// depend on the simulator's own field tags.
type api struct {
	*simtest.Env
	t          testing.TB
	cloud      *azure.Cloud
	url, token string
}

func start(t *testing.T, options azure.Options) *api {
	return startScaled(t, 0.005, options)
}

func startScaled(t *testing.T, timeScale float64, options azure.Options) *api {
	t.Parallel()
	return startIn(t, simtest.NewWith(t, sim.Options{TimeScale: timeScale}), options)
}

func startIn(t testing.TB, env *simtest.Env, options azure.Options) *api {
	a := &api{Env: env, t: t}
	a.cloud = azure.New(a.World, options)
	a.url = a.Start(a.cloud)
	a.token = a.login().want(200).field("access_token")
	return a
}

type reply struct {
	t      testing.TB
	status int
	header http.Header
	body   string
}

// login takes pairs of a form's field and the value that replaces the right one.
func (a *api) login(changes ...string) reply {
	form := url.Values{
		"grant_type": {"client_credentials"}, "client_id": {azure.ClientID}, "client_secret": {azure.ClientSecret},
		"scope": {"https://management.core.windows.net//.default"},
	}
	for i := 0; i < len(changes); i += 2 {
		form.Set(changes[i], changes[i+1])
	}
	return a.do("POST", a.url+"/"+azure.TenantID+"/oauth2/v2.0/token", form.Encode(),
		"Content-Type", "application/x-www-form-urlencoded")
}

// do takes a path or a whole URL, and pairs of a header's name and value.
func (a *api) do(method, target, body string, headers ...string) reply {
	a.t.Helper()
	if strings.HasPrefix(target, "/") {
		if target = a.url + target; !strings.Contains(target, "?") {
			target += "?api-version=2025-05-01"
		}
	}
	req, err := http.NewRequestWithContext(a.t.Context(), method, target, strings.NewReader(body))
	if err != nil {
		a.t.Fatal(err)
	}
	headers = append([]string{"Authorization", "Bearer " + a.token, "Content-Type", "application/json"}, headers...)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return reply{t: a.t, body: err.Error()}
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return reply{a.t, resp.StatusCode, resp.Header, string(text)}
}

func (a *api) get(target string) reply { return a.do("GET", target, "") }

// wait polls a write's operation until it has that status.
func (a *api) wait(write reply, status string) reply {
	a.t.Helper()
	link := write.header.Get("Azure-AsyncOperation")
	if link == "" {
		a.t.Fatalf("no operation in %d %s", write.status, write.body)
	}
	simtest.Becomes(a.t, func() string { return a.get(link).field("status") }, status)
	return a.get(link)
}

// put writes a resource, waits for the operation, and reads the resource.
func (a *api) put(id, body string) reply {
	a.t.Helper()
	a.wait(a.do("PUT", id, body), "Succeeded")
	return a.get(id).want(200)
}

func (a *api) delete(id string) {
	a.t.Helper()
	a.wait(a.do("DELETE", id, "").want(202), "Succeeded")
}

// hang keeps the operation of the next write running until release is called.
func (a *api) hang() (release func()) { return a.Inject(sim.Fault{Kind: sim.ActionHangs, Count: 1}) }

func (r reply) want(status int) reply {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("got %d %s, want %d", r.status, r.body, status)
	}
	return r
}

func (r reply) refused(status int, code string) reply {
	r.t.Helper()
	if r.status != status || r.field("error.code") != code {
		r.t.Errorf("got %d %s, want %d %s", r.status, r.body, status, code)
	}
	return r
}

// field returns the value at a path such as "value.0.name", or "" if there is none.
// "#" gives a list's length.
func (r reply) field(path string) string {
	value := json.RawMessage(r.body)
	for step := range strings.SplitSeq(path, ".") {
		var list []json.RawMessage
		object := map[string]json.RawMessage{}
		if json.Unmarshal(value, &list) == nil {
			object["#"] = fmt.Append(nil, len(list))
		}
		for i, item := range list {
			object[fmt.Sprint(i)] = item
		}
		_ = json.Unmarshal(value, &object) // it is a list, or missing
		value = object[step]
	}
	text := string(value)
	_ = json.Unmarshal(value, &text) // it is no string
	return text
}

// has takes pairs of a path and its value.
func (r reply) has(pairs ...string) reply {
	r.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := r.field(pairs[i]); got != pairs[i+1] {
			r.t.Errorf("%s is %q, want %q, in %s", pairs[i], got, pairs[i+1], r.body)
		}
	}
	return r
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !cmp.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// edited takes pairs of a text and what replaces it.
func edited(body string, changes ...string) string {
	for i := 0; i < len(changes); i += 2 {
		if !strings.Contains(body, changes[i]) {
			panic("no " + changes[i] + " in " + body)
		}
		body = strings.ReplaceAll(body, changes[i], changes[i+1])
	}
	return body
}

var (
	publicFrontend  = `"publicIPAddress":{"id":"` + webIP + `"}`
	privateFrontend = `"subnet":{"id":"` + azure.DefaultSubnet(region) + `"}`
)

// balancer is the body of web, which leads port 8080 to 30080, after changes.
func balancer(changes ...string) string {
	return edited(`{"location":"westeurope","sku":{"name":"Standard"},"tags":{"spanlb-cluster":"c1"},"properties":{
	"frontendIPConfigurations":[{"name":"front","properties":{`+publicFrontend+`}}],
	"backendAddressPools":[{"name":"nodes"}],
	"probes":[{"name":"check","properties":{"protocol":"Http","port":30080,"requestPath":"/healthz",
		"intervalInSeconds":5}}],
	"loadBalancingRules":[`+balancingRule("http", 8080)+`]}}`, changes...)
}

func balancingRule(name string, port int) string {
	return fmt.Sprintf(`{"name":%q,"properties":{"protocol":"Tcp","frontendPort":%d,"backendPort":30080,
	"frontendIPConfiguration":{"id":"%s/frontendIPConfigurations/front"},"backendAddressPool":{"id":%q},
	"probe":{"id":"%[3]s/probes/check"}}}`, name, port, web, pool)
}

func members(addrs ...netip.Addr) string {
	var list []string
	for i, addr := range addrs {
		list = append(list, fmt.Sprintf(`{"name":"m%d","properties":{"ipAddress":"%s"}}`, i, addr))
	}
	return fmt.Sprintf(`{"properties":{"virtualNetwork":{"id":%q},"loadBalancerBackendAddresses":[%s]}}`,
		azure.DefaultNetwork(region), strings.Join(list, ","))
}

// securityRule is the body of a rule that opens port 30080 to the Internet, after changes.
func securityRule(changes ...string) string {
	return edited(`{"properties":{"priority":500,"direction":"Inbound","access":"Allow","protocol":"*",
	"sourceAddressPrefix":"Internet","sourcePortRange":"*","destinationAddressPrefix":"*",
	"destinationPortRange":"30080"}}`, changes...)
}

// build makes web with those members, and returns its public address.
func (a *api) build(body string, addrs ...netip.Addr) string {
	a.t.Helper()
	address := a.put(webIP, standardIP).field("properties.ipAddress")
	a.put(web, body)
	a.put(pool, members(addrs...))
	return address
}

func (a *api) health() reply {
	a.t.Helper()
	link := a.do("POST", web+"/loadBalancingRules/http/health", "").want(202).header.Get("Location")
	simtest.Becomes(a.t, func() int { return a.get(link).status }, 200)
	return a.get(link)
}

func (a *api) waitHealthy(names ...string) {
	a.t.Helper()
	simtest.Becomes(a.t, func() string { return strings.Join(a.cloud.Balancers()[0].Healthy, " ") },
		strings.Join(names, " "))
}
