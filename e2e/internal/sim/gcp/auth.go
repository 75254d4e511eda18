package gcp

import (
	"cmp"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

// Account is a service account.
type Account struct {
	Email string
	// Project is the one it may use; the default is [Project]. Any other starts empty.
	Project string
	// Permissions, such as "compute.firewalls.create", are all it has; nil means every one. A
	// request needs that of its own method only, and none to refer to other resources.
	Permissions []string
	// WritesHost lets it change firewall rules in [HostProject].
	WritesHost bool
}

type token struct {
	email   string
	expires time.Time
}

// signingKey is shared by all accounts, because making one is slow.
var signingKey = sync.OnceValue(func() *rsa.PrivateKey { return must(rsa.GenerateKey(rand.Reader, 2048)) })

// Key returns a key file for the account [Email], whose token_uri is under baseURL.
func (c *Cloud) Key(baseURL string) []byte {
	defer c.base.Lock()()
	return c.keyFile(baseURL, c.accounts[Email])
}

// AddAccount creates an account, or replaces the one with that email, and returns its key file.
func (c *Cloud) AddAccount(baseURL string, a Account) []byte {
	defer c.base.Lock()()
	a.Project = cmp.Or(a.Project, Project)
	c.accounts[a.Email] = a
	return c.keyFile(baseURL, a)
}

// ExpireTokens ends every access token given out so far.
func (c *Cloud) ExpireTokens() {
	defer c.base.Lock()()
	for value, t := range c.tokens {
		c.tokens[value] = token{email: t.email}
	}
}

func (c *Cloud) keyFile(baseURL string, a Account) []byte {
	uri := strings.TrimSuffix(baseURL, "/") + "/token"
	c.tokenURIs[uri] = true
	der := must(x509.MarshalPKCS8PrivateKey(signingKey()))
	private := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
	return encode(map[string]string{
		"type": "service_account", "project_id": a.Project, "private_key_id": strings.Repeat("5e", 20),
		"private_key": string(private), "client_email": a.Email, "client_id": "100000000000000000001",
		"token_uri": uri, "universe_domain": "googleapis.com",
	})
}

type claims struct {
	Issuer   string `json:"iss"`
	Audience string `json:"aud"`
	Scope    string `json:"scope"`
	IssuedAt int64  `json:"iat"`
	Expires  int64  `json:"exp"`
}

// parseJWT also reports whether the simulator's key has signed the claims.
func parseJWT(jwt string) (cl claims, signed bool) {
	parts := strings.Split(jwt, ".")
	if len(parts) != 3 {
		return cl, false
	}
	part := func(i int) []byte {
		decoded, _ := base64.RawURLEncoding.DecodeString(parts[i]) // a bad part fails the signature
		return decoded
	}
	var header struct{ Alg string }
	digest := sha256.Sum256([]byte(parts[0] + "." + parts[1]))
	signed = json.Unmarshal(part(1), &cl) == nil && json.Unmarshal(part(0), &header) == nil && header.Alg == "RS256" &&
		rsa.VerifyPKCS1v15(&signingKey().PublicKey, crypto.SHA256, digest[:], part(2)) == nil
	return cl, signed
}

func (cl claims) current() bool {
	const skew = 5 * 60
	now := time.Now().Unix()
	return cl.IssuedAt <= now+skew && cl.Expires > now && cl.Expires-cl.IssuedAt <= 60*60+skew
}

func (cl claims) coversCompute() bool {
	return slices.ContainsFunc(strings.Fields(cl.Scope), func(s string) bool {
		return s == "https://www.googleapis.com/auth/compute" || s == "https://www.googleapis.com/auth/cloud-platform"
	})
}

func (c *Cloud) serveToken(w http.ResponseWriter, r *http.Request) {
	body, _ := sim.PeekBody(w, r, maxBody) // a body that is cut short fails the signature
	form, _ := url.ParseQuery(string(body))
	cl, signed := parseJWT(form.Get("assertion"))
	c.serveLogin(w, r, "token", cl.Issuer, func(w http.ResponseWriter) {
		_, known := c.accounts[cl.Issuer]
		switch {
		case form.Get("grant_type") != "urn:ietf:params:oauth:grant-type:jwt-bearer":
			refuseLogin(w, http.StatusBadRequest, "unsupported_grant_type", "Invalid grant_type.")
		case !signed || !known:
			refuseLogin(w, http.StatusBadRequest, "invalid_grant", "Invalid JWT Signature.")
		case !c.tokenURIs[cl.Audience]:
			refuseLogin(w, http.StatusBadRequest, "invalid_grant", "Invalid JWT: Failed audience check.")
		case !cl.current():
			refuseLogin(w, http.StatusBadRequest, "invalid_grant", "Invalid JWT: Check your iat and exp values.")
		case !cl.coversCompute():
			refuseLogin(w, http.StatusBadRequest, "invalid_scope", "Invalid OAuth scope or ID token audience provided.")
		default:
			c.issueToken(w, cl.Issuer)
		}
	})
}

func (c *Cloud) serveMetadata(w http.ResponseWriter, r *http.Request) {
	c.serveLogin(w, r, "metadata", Email, func(w http.ResponseWriter) {
		w.Header().Set("Metadata-Flavor", "Google")
		switch path := r.PathValue("path"); {
		case r.Header.Get("Metadata-Flavor") != "Google":
			http.Error(w, "Missing Metadata-Flavor:Google header.", http.StatusForbidden)
		case path == "instance/service-accounts/default/token":
			c.issueToken(w, Email)
		case path == "instance/service-accounts/default/email":
			_, _ = io.WriteString(w, Email)
		case path == "project/project-id":
			_, _ = io.WriteString(w, Project)
		default:
			http.NotFound(w, r)
		}
	})
}

func (c *Cloud) serveLogin(w http.ResponseWriter, r *http.Request, name, email string, do func(http.ResponseWriter)) {
	c.world.Serve(w, r, sim.Call{
		Provider: provider, Operation: name, Credential: email,
		Handle: func(w http.ResponseWriter, _ *http.Request, _ sim.Effects) {
			defer c.base.Lock()()
			do(w)
		},
		Refuse: func(w http.ResponseWriter, refusal sim.Refusal) {
			if refusal.Kind == sim.RevokedToken {
				refuseLogin(w, http.StatusBadRequest, "invalid_grant", "Invalid JWT Signature.")
			} else {
				refuseLogin(w, refusal.Status, "temporarily_unavailable", "Please try again.")
			}
		},
	})
}

func refuseLogin(w http.ResponseWriter, status int, code, description string) {
	sim.WriteJSON(w, status, map[string]string{"error": code, "error_description": description})
}

func (c *Cloud) issueToken(w http.ResponseWriter, email string) {
	value, lifetime := "sim-token-"+rand.Text(), cmp.Or(c.options.TokenLifetime, time.Hour)
	c.tokens[value] = token{email, time.Now().Add(lifetime)}
	sim.WriteJSON(w, http.StatusOK, struct {
		AccessToken string `json:"access_token"`
		ExpiresIn   int    `json:"expires_in"`
		TokenType   string `json:"token_type"`
	}{value, int(lifetime.Seconds()), "Bearer"})
}

func (c *Cloud) tokenOf(r *http.Request) token {
	defer c.base.Lock()()
	value, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	return c.tokens[value]
}

func (r *request) authorize(t token) error {
	if !time.Now().Before(t.expires) {
		return errCredentials
	}
	a, permission := r.accounts[t.email], r.route.permission()
	inHost := r.options.SharedVPC && r.scope.project == HostProject && (a.WritesHost || !r.route.write)
	if r.scope.project != a.Project && !inHost || a.Permissions != nil && !slices.Contains(a.Permissions, permission) {
		return forbidden(permission, r.path())
	}
	r.email = t.email
	return nil
}
