package azure_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	cloud "github.com/spanlb/spanlb/e2e/internal/sim/azure"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/azure"
)

func TestWorkloadIdentity(t *testing.T) {
	env := simtest.New(t)
	r := rigWith(t, env, quickCloud(env, cloud.Options{ClientAssertion: "first"}))
	file := filepath.Join(t.TempDir(), "token")
	t.Setenv("AZURE_TENANT_ID", cloud.TenantID)
	t.Setenv("AZURE_CLIENT_ID", cloud.ClientID)
	t.Setenv("AZURE_FEDERATED_TOKEN_FILE", "")
	r.account.Credentials = nil
	if _, err := azure.New().Open(r.account); err == nil || !strings.Contains(err.Error(), "workload identity") {
		t.Errorf("with no credentials, Open gives %v", err)
	}
	t.Setenv("AZURE_FEDERATED_TOKEN_FILE", file)
	r.restart()
	for _, assertion := range []string{"first", "renewed"} {
		r.cloud.AddClient(cloud.Client{ID: cloud.ClientID, Assertion: assertion})
		r.cloud.ExpireTokens()
		if err := os.WriteFile(file, []byte(assertion+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := r.settle(func(ctx context.Context) error {
			_, err := r.driver.Check(ctx, query())
			return err
		}); err != nil {
			t.Errorf("with the token %q: %v", assertion, err)
		}
	}
}

func TestCheck(t *testing.T) {
	r := newRig(t)
	r.cloud.SetLimits(cloud.Limits{PublicIPs: 10})
	r.cloud.ReservePublicIP(region, "one")
	q := query()
	q.Quotas = true
	standing, err := r.driver.Check(t.Context(), q)
	if err != nil || standing.Identity != cloud.Subscription ||
		!slices.Contains(standing.Quotas, providers.Quota{Name: "public IPs", Region: region, Used: 1, Limit: 10}) {
		t.Errorf("Check gives %+v and %v", standing, err)
	}
	r.account.Options["resource-group"] = "typo"
	r.restart()
	_, err = r.driver.Check(t.Context(), q)
	if e := providers.AsError(err); e == nil || e.Kind != providers.KindNeedsUser ||
		!strings.Contains(e.Message, "typo") {
		t.Errorf("with a missing group, Check gives %#v", e)
	}
}

// The server quotes whatever it is sent.
func TestErrorsHoldNoSecret(t *testing.T) {
	t.Parallel()
	const token = "the-access-token"
	for _, c := range []struct{ login, status int }{{400, 0}, {500, 0}, {307, 0}, {200, 400}, {200, 403}, {200, 500}} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			_ = req.ParseForm()
			quote := fmt.Sprint(req.URL, req.Form, req.Header.Get("Authorization"), cloud.ClientID)
			w.Header().Set("Content-Type", "application/json")
			switch {
			case req.URL.Path == "/elsewhere":
				t.Error("the credentials followed a redirect")
			case req.Method == http.MethodGet:
				w.WriteHeader(c.status)
				fmt.Fprintf(w, `{"error":{"code":"Refused","message":%q}}`, quote)
			case c.login == http.StatusOK:
				fmt.Fprintf(w, `{"access_token":%q,"expires_in":3600}`, token)
			default:
				w.Header().Set("Location", "/elsewhere")
				w.WriteHeader(c.login)
				fmt.Fprintf(w, `{"error":"invalid_client","error_description":%q}`, quote)
			}
		}))
		driver, err := azure.New().Open(account(server.URL))
		if err != nil {
			t.Fatal(err)
		}
		_, answered := driver.Check(t.Context(), query())
		server.Close()
		_, unanswered := driver.Check(t.Context(), query())
		for _, e := range []*providers.Error{providers.AsError(answered), providers.AsError(unanswered)} {
			for _, secret := range []string{cloud.ClientSecret, cloud.ClientID, cloud.TenantID, token} {
				if text := fmt.Sprint(e.Message, e.Cause); strings.Contains(text, secret) {
					t.Errorf("%+v: %q holds %s", c, text, secret)
				}
			}
		}
	}
}

// isForbidden uses every feature with a role, and reports whether Azure refuses a request for lack of a permission.
func isForbidden(t *testing.T, actions []string) bool {
	env := simtest.NewWith(t, sim.Options{TimeScale: 0.002, NoTraffic: true})
	r := rigWith(t, env, quickCloud(env, cloud.Options{}))
	r.cloud.AddClient(cloud.Client{ID: cloud.ClientID, Secret: cloud.ClientSecret, Actions: actions})
	public, internal := service("public", r.node("a")), service("internal", r.node("b", withID(scaleSetMachine(0))))
	r.annotate(public, "azure-pip-prefix-id="+r.cloud.AddPublicIPPrefix(region, "prefix", 30))
	internal.Internal = true
	_, err := r.driver.Check(t.Context(), providers.Query{Regions: []string{region}, Quotas: true})
	for _, spec := range []*providers.Spec{public, internal} {
		if err == nil {
			_, err = r.try(spec)
		}
		if err == nil {
			_, err = r.once(spec) // This fetches the health.
		}
		if err == nil {
			spec.Since = time.Now()
			err = r.settle(func(ctx context.Context) error { return r.driver.Delete(ctx, *spec) })
		}
	}
	forbidden := slices.ContainsFunc(r.Requests(), func(r sim.Request) bool { return r.Status == http.StatusForbidden })
	if err != nil && (!forbidden || providers.AsError(err).Reason != providers.ReasonUnauthorized) {
		t.Errorf("a call fails with %#v", err)
	}
	return forbidden
}

func TestRoleHasExactlyWhatTheDriverNeeds(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("../../../deploy/azure-role.json")
	var role struct{ Actions []string }
	if err != nil || json.Unmarshal(text, &role) != nil || len(role.Actions) == 0 {
		t.Fatalf("the role cannot be read (error %v)", err)
	}
	if isForbidden(t, role.Actions) {
		t.Error("the role lacks a permission")
	}
	for i, action := range role.Actions {
		if strings.Contains(action, "*") || !isForbidden(t, slices.Delete(slices.Clone(role.Actions), i, i+1)) {
			t.Errorf("%s is not needed, or too wide", action)
		}
	}
}

func TestDeleteEndsWhenEverythingElseIsGone(t *testing.T) {
	r := newRig(t)
	spec := service("web", r.node("a"))
	r.ensure(spec)
	r.cloud.RemoveServer("a")
	r.cloud.Edit(func(s *cloud.State) {
		s.LoadBalancers, s.PublicIPs, s.Networks, s.SecurityGroups = nil, nil, nil, nil
	})
	if r.delete(spec); len(r.cloud.Balancers()) > 0 {
		t.Error("Delete has made a balancer")
	}
}
