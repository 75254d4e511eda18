package gcp_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/jwt"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/gcp"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

// forger spoils a token request's signature.
type forger struct{}

func (forger) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := r.ParseForm(); err != nil {
		return nil, err
	}
	assertion := r.PostForm.Get("assertion")
	r.PostForm.Set("assertion", assertion[:len(assertion)-20]+strings.Repeat("A", 20))
	return http.PostForm(r.URL.String(), r.PostForm)
}

func TestTheTokenEndpointChecksTheAssertion(t *testing.T) {
	f := start(t, instant)
	forged := context.WithValue(t.Context(), oauth2.HTTPClient, &http.Client{Transport: forger{}})
	for mention, change := range map[string]func(*jwt.Config){
		"Signature":     nil,
		"invalid_grant": func(c *jwt.Config) { c.Email = "nobody@example.com" },
		"audience":      func(c *jwt.Config) { c.Audience = "https://example.com/token" },
		"iat and exp":   func(c *jwt.Config) { c.Expires = 2 * time.Hour },
		"scope":         func(c *jwt.Config) { c.Scopes = []string{"https://www.googleapis.com/auth/drive"} },
	} {
		config, ctx := f.config(f.cloud.Key(f.url)), forged
		if change != nil {
			change(config)
			ctx = t.Context()
		}
		_, err := config.TokenSource(ctx).Token()
		refusal, ok := errors.AsType[*oauth2.RetrieveError](err)
		if !ok || !strings.Contains(string(refusal.Body), mention) {
			t.Errorf("got %v, want a refusal about %q", err, mention)
		}
	}
}

func TestTokensExpire(t *testing.T) {
	f := start(t, instant)
	f.cloud.ExpireTokens()
	f.expect("401 authError", "GET", "", "")
	f.login(f.cloud.Key(f.url))
	f.get("")
	f.client = http.DefaultClient
	f.expect("401 authError", "GET", "", "")
}

func TestTheMetadataServerNeedsItsHeader(t *testing.T) {
	f := start(t, instant)
	for flavor, want := range map[string]int{"": http.StatusForbidden, "Google": http.StatusOK} {
		const path = "/computeMetadata/v1/instance/service-accounts/default/token"
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, f.url+path, nil)
		req.Header.Set("Metadata-Flavor", flavor)
		resp, err := http.DefaultClient.Do(req)
		equal(t, err, nil)
		defer resp.Body.Close()
		if equal(t, resp.StatusCode, want); want == http.StatusOK {
			var token oauth2.Token
			equal(t, json.NewDecoder(resp.Body).Decode(&token), nil)
			f.client = oauth2.NewClient(t.Context(), oauth2.StaticTokenSource(&token))
			f.get("")
		}
	}
}

func TestAccounts(t *testing.T) {
	f := start(t, instant)
	f.create(address, "")
	f.Inject(sim.Fault{Kind: sim.ServerError, Credential: gcp.Email})
	f.expect("500 backendError", "GET", address, "")

	f.login(f.cloud.AddAccount(f.url, gcp.Account{Email: "reader@x", Permissions: []string{"compute.addresses.get"}}))
	f.get(address)
	f.expect("403 forbidden", "DELETE", address, "")

	f.login(f.cloud.AddAccount(f.url, gcp.Account{Email: "stranger@x", Project: "other"}))
	f.expect("403 forbidden", "GET", address, "")
	equal(t, f.get(strings.Replace(gcp.Link(region+"/addresses"), gcp.Project, "other", 1)).names(), "")
}

func TestSharedVPC(t *testing.T) {
	options := instant
	options.SharedVPC = true
	f := start(t, options)
	network := f.cloud.State().Instances[0].NetworkInterfaces[0].Network
	inHost := strings.Replace(network, "networks/default", "firewalls", 1)
	fields := `"network":"` + network + `","allowed":[{"IPProtocol":"tcp"}]`
	f.get(inHost)
	f.tryCreate("403 forbidden", inHost+"/web", fields)
	f.tryCreate("400 invalid", clients, fields)
	f.create(group, strings.NewReplacer(`"global`, `"projects/sandbox-host/global`, `"regions`,
		`"projects/sandbox-host/regions`).Replace(groupFields))
	f.do("POST", group+"/attachNetworkEndpoints", bothVMs)
	f.login(f.cloud.AddAccount(f.url, gcp.Account{Email: "admin@x", WritesHost: true}))
	f.create(inHost+"/web", fields)
}

func TestRateLimits(t *testing.T) {
	options := instant
	options.Limits = gcp.Limits{Writes: 1, Listings: 1, Window: 100 * time.Hour}
	f := start(t, options)
	f.create(address, "")
	f.tryCreate("403 rateLimitExceeded", address+"2", "")
	f.create("regions/us-east1/addresses/web", "")
	f.get(region + "/addresses")
	f.expect("403 rateLimitExceeded", "GET", region+"/addresses", "")
	f.get(address)
	f.cloud.SetLimits(gcp.Limits{Writes: -1, Reads: 1})
	f.create(address+"2", "")

	// A group's count starts again when its window ends.
	f.cloud.SetLimits(gcp.Limits{Reads: 1, Window: time.Second})
	f.get("")
	simtest.Becomes(t, func() string { return f.send("GET", "", "").outcome() }, "200")
}
