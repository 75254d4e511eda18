package azure

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

const (
	tokenPath     = "/oauth2/v2.0/token"
	assertionType = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
)

// Client is a service principal in [TenantID]. Each has its own token buckets.
type Client struct {
	ID string
	// Secret and Assertion are what it may log in with. An empty one never works.
	Secret, Assertion string
	// Subscription is the only one that it may use; by default, [Subscription].
	Subscription string
	// Actions are those of its role, such as "Microsoft.Network/*/read". Nil allows all.
	Actions []string
}

type token struct {
	client  string
	expires time.Time
}

// AddClient adds or replaces a client. A new subscription gets an empty group [ResourceGroup].
// Tokens that were given out stay valid.
func (c *Cloud) AddClient(client Client) {
	defer c.base.Lock()()
	client.Subscription = cmp.Or(client.Subscription, Subscription)
	client.Actions = slices.Clone(client.Actions)
	c.clients[key(client.ID)] = client
	c.state.addGroup(groupID(client.Subscription, ResourceGroup))
}

// ExpireTokens ends every token that was given out.
func (c *Cloud) ExpireTokens() {
	defer c.base.Lock()()
	for value, t := range c.tokens {
		c.tokens[value] = token{client: t.client}
	}
}

func (client Client) may(action string) bool {
	// In a role, * also matches slashes.
	flat := func(s string) string { return strings.ReplaceAll(key(s), "/", ":") }
	return client.Actions == nil || slices.ContainsFunc(client.Actions, func(pattern string) bool {
		matched, _ := path.Match(flat(pattern), flat(action))
		return matched
	})
}

func (c *Cloud) serveLogin(rw http.ResponseWriter, r *http.Request, body []byte) {
	form, _ := url.ParseQuery(string(body)) // what cannot be read counts as missing
	tenant := strings.Trim(strings.TrimSuffix(r.URL.Path, tokenPath), "/")
	c.world.Serve(rw, r, sim.Call{
		Provider: provider, Operation: "Token", Credential: form.Get("client_id"),
		Handle: func(rw http.ResponseWriter, _ *http.Request, _ sim.Effects) { c.login(rw, tenant, form) },
		Refuse: func(rw http.ResponseWriter, refusal sim.Refusal) {
			if refusal.Kind == sim.RevokedToken {
				refuseSecret(rw)
				return
			}
			if refusal.RetryAfter > 0 {
				rw.Header().Set("Retry-After", strconv.Itoa(wholeSeconds(refusal.RetryAfter)))
			}
			refuseLogin(rw, refusal.Status, "temporarily_unavailable", 90033, "A transient error has occurred.")
		},
	})
}

func (c *Cloud) login(rw http.ResponseWriter, tenant string, form url.Values) {
	defer c.base.Lock()()
	client, known := c.clients[key(form.Get("client_id"))]
	secret, assertion := form.Get("client_secret"), form.Get("client_assertion")
	audience, isDefault := strings.CutSuffix(form.Get("scope"), "/.default")
	audiences := []string{"https://management.azure.com", "https://management.core.windows.net"}
	const bad, unauthorized = http.StatusBadRequest, http.StatusUnauthorized
	switch {
	case !same(tenant, TenantID):
		refuseLogin(rw, bad, "invalid_request", 90002, "Tenant '"+tenant+"' not found.")
	case form.Get("grant_type") != "client_credentials":
		refuseLogin(rw, bad, "unsupported_grant_type", 70003, "The app requested an unsupported grant type.")
	case !known:
		refuseLogin(rw, bad, "unauthorized_client", 700016, "The application was not found in the directory.")
	case secret == "" && (assertion == "" || form.Get("client_assertion_type") != assertionType):
		refuseLogin(rw, unauthorized, "invalid_client", 7000216, "'client_assertion' or 'client_secret' is required.")
	case secret != "" && secret != client.Secret:
		refuseSecret(rw)
	case assertion != "" && assertion != client.Assertion:
		refuseLogin(rw, unauthorized, "invalid_client", 700213, "No matching federated identity record found.")
	case !isDefault || !slices.Contains(audiences, strings.TrimSuffix(audience, "/")):
		refuseLogin(rw, bad, "invalid_scope", 70011, "The provided value for 'scope' is not valid.")
	default:
		value, seconds := rand.Text(), int(c.options.TokenLifetime.Seconds())
		c.tokens[value] = token{client: client.ID, expires: time.Now().Add(c.options.TokenLifetime)}
		sim.WriteJSON(rw, http.StatusOK, struct {
			Type         string `json:"token_type"`
			ExpiresIn    int    `json:"expires_in"`
			ExtExpiresIn int    `json:"ext_expires_in"`
			Token        string `json:"access_token"`
		}{"Bearer", seconds, seconds, value})
	}
}

func refuseSecret(rw http.ResponseWriter) {
	refuseLogin(rw, http.StatusUnauthorized, "invalid_client", 7000215, "Invalid client secret provided.")
}

// refuseLogin ends the description as the real endpoint does, with an id and a time that
// differ in every reply.
func refuseLogin(rw http.ResponseWriter, status int, kind string, code int, text string) {
	trace, now := rand.Text(), time.Now().UTC().Format("2006-01-02 15:04:05Z")
	text += " Trace ID: " + trace + " Correlation ID: " + trace + " Timestamp: " + now
	sim.WriteJSON(rw, status, struct {
		Error       string `json:"error"`
		Description string `json:"error_description"`
		Codes       []int  `json:"error_codes"`
		Timestamp   string `json:"timestamp"`
		Trace       string `json:"trace_id"`
		Correlation string `json:"correlation_id"`
	}{kind, "AADSTS" + strconv.Itoa(code) + ": " + text, []int{code}, now, trace, trace})
}

func (r *request) authenticate() *apiError {
	t, known := r.tokens[r.bearer()]
	switch {
	case r.bearer() == "":
		return gatewayError(http.StatusUnauthorized, "AuthenticationFailed",
			"Authentication failed. The 'Authorization' header is missing.")
	case !known:
		return invalidToken()
	case !time.Now().Before(t.expires):
		return gatewayError(http.StatusUnauthorized, "ExpiredAuthenticationToken", "The access token has expired.")
	}
	r.client = r.clients[key(t.client)]
	return nil
}

func (r *request) bearer() string {
	return strings.TrimPrefix(r.http.Header.Get("Authorization"), "Bearer ")
}

func (r *request) authorize() *apiError {
	if !slices.ContainsFunc(r.state.ResourceGroups, func(id string) bool { return under(id, r.subscription) }) {
		return gatewayError(http.StatusNotFound, "SubscriptionNotFound",
			"The subscription '%s' could not be found.", path.Base(r.subscription))
	}
	// A client that has lost its scope sees an empty subscription, and cannot fill it.
	lost := r.effects.LostScope && r.http.Method == http.MethodPut
	if action := r.action(); lost || !same(path.Base(r.subscription), r.client.Subscription) || !r.client.may(action) {
		return gatewayError(http.StatusForbidden, "AuthorizationFailed",
			"The client '%s' does not have authorization to perform action '%s' over scope '%s' or the scope is "+
				"invalid. If access was recently granted, please refresh your credentials.",
			r.client.ID, action, r.http.URL.Path)
	}
	return nil
}
