package gcp_test

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	cloud "github.com/spanlb/spanlb/e2e/internal/sim/gcp"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/gcp"
)

func TestCheck(t *testing.T) {
	r := newRig(t)
	r.account.Credentials["key.json"] = fmt.Appendf(nil, "\ufeff\r\n%s\r\n", r.account.Credentials["key.json"])
	r.cloud.SetLimits(cloud.Limits{PageSize: 2, Quotas: map[string]int{"FIREWALLS": 100, "STATIC_ADDRESSES": 8}})
	r.restart()
	r.ensure(r.spec("web"))
	q := query()
	q.Quotas = true
	standing, err := r.driver.Check(t.Context(), q)
	r.must(err)
	r.want("the identity", standing.Identity, cloud.Project)
	r.want("the regions have "+otherRegion, slices.Contains(standing.Regions, otherRegion), true)
	r.want("the quotas", slices.DeleteFunc(standing.Quotas, func(q providers.Quota) bool { return q.Limit > 100 }),
		[]providers.Quota{
			{Name: "firewall rules", Used: 1, Limit: 100},
			{Name: "static addresses", Region: region, Used: 1, Limit: 8},
		})

	r.cloud.ExpireTokens()
	_, _ = r.driver.Check(t.Context(), q)
	_, err = r.driver.Check(t.Context(), q)
	r.must(err)
}

func TestMachineIdentity(t *testing.T) {
	env := simtest.New(t)
	url := env.Start(cloud.New(env.World, cloud.Options{}))
	t.Setenv("GCE_METADATA_HOST", strings.TrimPrefix(url, "http://"))
	_, err := gcp.New().Open(providers.Account{Endpoint: url})
	wantRefusal(t, err, providers.ReasonInvalidAccount, "option project")
	options := providers.Options{"project": cloud.Project}
	driver, err := gcp.New().Open(providers.Account{Endpoint: url, Options: options})
	if err == nil {
		_, err = driver.Check(t.Context(), query())
	}
	if err != nil {
		t.Fatal(err)
	}
}

// The server stands for a proxy whose error page repeats the request.
func TestErrorsHoldNoSecret(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct {
		path   string
		status int
	}{{"/token", 200}, {"/token", 400}, {"/token", 502}, {"/compute", 200}, {"/compute", 403}, {"/compute", 502}} {
		secrets := make(chan string, 1)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if !strings.HasPrefix(request.URL.Path, c.path) {
				r.cloud.ServeHTTP(w, request)
				return
			}
			body, _ := io.ReadAll(request.Body)
			secret := string(body) + request.Header.Get("Authorization")
			secrets <- secret
			w.WriteHeader(c.status)
			fmt.Fprint(w, secret)
		}))
		r.account = accountOf(r.cloud, server.URL)
		r.restart()
		_, err := r.driver.Check(t.Context(), query())
		e, secret := providers.AsError(err), <-secrets
		if e == nil || strings.Contains(fmt.Sprint(e.Message, e.Cause), secret[len(secret)/2:][:8]) {
			t.Errorf("status %d from %s gives %#v", c.status, c.path, e)
		}
		server.Close()
	}
}

// implied are the permissions that GCP asks for when a request refers to another resource, or is for an internal
// address. The simulator does not ask for them.
var implied = []string{
	"addresses.createInternal", "addresses.deleteInternal", "addresses.use", "addresses.useInternal", "instances.use",
	"networkEndpointGroups.use", "networks.updatePolicy", "networks.use", "regionBackendServices.use",
	"regionHealthChecks.useReadOnly", "subnetworks.use",
}

func permissionOf(request sim.Request) string {
	service, method, _ := strings.Cut(request.Operation, ".")
	if verb, ok := map[string]string{
		"insert": "create", "patch": "update", "aggregatedList": "list",
		"getHealth": "get", "listNetworkEndpoints": "get",
	}[method]; ok {
		method = verb
	}
	return "compute." + service + "." + method
}

func TestTheRoleAllowsExactlyTheDriversCalls(t *testing.T) {
	r := newRig(t)
	text, err := os.ReadFile("../../../deploy/gcp-role.yaml")
	r.must(err)
	var role struct{ IncludedPermissions []string }
	r.must(yaml.Unmarshal(text, &role))
	r.account.Credentials["key.json"] = r.cloud.AddAccount(r.account.Endpoint,
		cloud.Account{Email: "role@sandbox.iam.gserviceaccount.com", Permissions: role.IncludedPermissions})
	r.restart()

	_, err = r.driver.Check(t.Context(), providers.Query{Quotas: true})
	r.must(err)
	_, err = r.driver.Resolve(t.Context(), query(), "missing")
	r.must(err)
	s := r.spec("web", gke+"load-balancer-type", "Internal", gke+"internal-load-balancer-allow-global-access", "true")
	s.Adopt = []string{"missing"}
	_, err = r.try(s)
	wantRefusal(t, err, providers.ReasonAdoptionFailed, "missing")
	s.Adopt = nil
	r.ensure(s)
	r.addNode("node-b", "c")
	s.Options, s.Targets, s.HealthCheckNodePort = nil, r.nodes[1:], 443
	r.want("the warnings", r.ensure(s).Warnings, []providers.Problem(nil))
	r.delete(s)

	needed := map[string]bool{}
	for _, request := range r.Requests() {
		if request.Operation != "token" {
			needed[permissionOf(request)] = true
		}
	}
	for _, permission := range implied {
		needed["compute."+permission] = true
	}
	r.want("the role", role.IncludedPermissions, slices.Sorted(maps.Keys(needed)))
}
