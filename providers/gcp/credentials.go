package gcp

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/jwt"

	"github.com/spanlb/spanlb/providers"
)

const (
	secretKey    = "key.json"
	computeScope = "https://www.googleapis.com/auth/compute"
	// metadataHost is an address, so that no name server can redirect the request.
	metadataHost = "169.254.169.254"
	metadataPath = "/computeMetadata/v1/instance/service-accounts/default/token"
)

// credentials turn a service account's key, or the machine's identity, into access tokens.
type credentials struct {
	// project is the key's, if there is a key.
	project string
	// fetch fails with an *oauth2.RetrieveError if the server refuses.
	fetch func(*http.Client) (*oauth2.Token, error)
	// advice says what to do about a refusal.
	advice string

	// fetching is a lock that a caller can stop waiting for.
	fetching chan struct{}
	current  atomic.Pointer[oauth2.Token]
}

func credentialsOf(account providers.Account) (*credentials, error) {
	c := &credentials{fetching: make(chan struct{}, 1)}
	if account.Credentials != nil {
		return c, c.useKey(account)
	}
	host := os.Getenv("GCE_METADATA_HOST")
	if host == "" && account.Controller && account.Endpoint == "" {
		host = metadataHost
	}
	if host == "" {
		return nil, invalidAccount("the account has no credentialsSecret, and only `spanlb run` uses the machine's "+
			"identity, for an account with no endpoint; give it a Secret with %s, or set GCE_METADATA_HOST", secretKey)
	}
	c.advice = "give the controller's Pod or machine a service account, or the account a credentialsSecret"
	c.fetch = func(client *http.Client) (*oauth2.Token, error) { return machineToken(client, host) }
	return c, nil
}

func (c *credentials) useKey(account providers.Account) error {
	const wanted = "a service account's JSON key, as `gcloud iam service-accounts keys create` writes it"
	text, ok := account.Credentials[secretKey]
	if !ok {
		return invalidAccount("the account's Secret has the keys %.60q, but not %q, which must hold %s",
			sortedKeys(account.Credentials), secretKey, wanted)
	}
	var key struct {
		Type       string `json:"type"`
		Project    string `json:"project_id"`
		ID         string `json:"private_key_id"`
		PrivateKey string `json:"private_key"`
		Email      string `json:"client_email"`
		TokenURL   string `json:"token_uri"`
	}
	// The parser's own error could quote the key.
	switch err := json.Unmarshal(bytes.TrimPrefix(bytes.TrimSpace(text), []byte("\ufeff")), &key); {
	case err != nil:
		return invalidAccount("%s is not JSON in UTF-8; it must be %s, and not encoded again", secretKey, wanted)
	case key.Type == "authorized_user":
		return invalidAccount("%s holds a user's login from gcloud; it must be %s", secretKey, wanted)
	case key.Type == "external_account":
		return invalidAccount("%s is for workload identity federation, which is not supported; it must be %s",
			secretKey, wanted)
	case key.Type != "service_account" || key.Email == "" || key.TokenURL == "":
		return invalidAccount("%s lacks the type service_account, client_email or token_uri; it must be %s",
			secretKey, wanted)
	case !isPrivateKey(key.PrivateKey):
		return invalidAccount("the private_key in %s is damaged; save the file again as it was downloaded", secretKey)
	}
	config := jwt.Config{
		Email: key.Email, PrivateKey: []byte(key.PrivateKey), PrivateKeyID: key.ID, TokenURL: key.TokenURL,
		Scopes: []string{computeScope},
	}
	c.project, c.advice = key.Project, "check that the key and its service account are enabled, and the clock is right"
	c.fetch = func(client *http.Client) (*oauth2.Token, error) {
		return config.TokenSource(context.WithValue(context.Background(), oauth2.HTTPClient, client)).Token()
	}
	return nil
}

func isPrivateKey(text string) bool {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return false
	}
	_, pkcs8 := x509.ParsePKCS8PrivateKey(block.Bytes)
	_, pkcs1 := x509.ParsePKCS1PrivateKey(block.Bytes)
	return pkcs8 == nil || pkcs1 == nil
}

func machineToken(client *http.Client, host string) (*oauth2.Token, error) {
	request, err := http.NewRequest(http.MethodGet, "http://"+host+metadataPath, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Metadata-Flavor", "Google")
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, &oauth2.RetrieveError{Response: response}
	}
	var token oauth2.Token
	err = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&token)
	token.Expiry = time.Now().Add(time.Duration(token.ExpiresIn) * time.Second)
	return &token, err
}

// token returns a valid access token. It sends any request with client and ctx.
func (c *credentials) token(ctx context.Context, client http.Client) (string, error) {
	select {
	case c.fetching <- struct{}{}:
		defer func() { <-c.fetching }()
	case <-ctx.Done():
		return "", providers.Retry(ctx.Err(), "no answer to the request for an access token")
	}
	if token := c.current.Load(); token.Valid() {
		return token.AccessToken, nil
	}
	client.Transport = withContext{ctx, cmp.Or(client.Transport, http.DefaultTransport)}
	token, err := c.fetch(&client)
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return "", c.refused(refusal)
	}
	if err != nil || token.AccessToken == "" {
		return "", providers.Retry(err, "no answer to the request for an access token")
	}
	c.current.Store(token)
	return token.AccessToken, nil
}

// refused leaves out the reply's body, which may repeat the signed request.
func (c *credentials) refused(refusal *oauth2.RetrieveError) error {
	switch status := refusal.Response.StatusCode; {
	case status == http.StatusTooManyRequests, bytes.Contains(refusal.Body, []byte("rateLimitExceeded")):
		return providers.Throttled(throttledFor)
	case status >= http.StatusInternalServerError:
		return providers.Retry(fmt.Errorf("status %d", status), "the request for an access token failed")
	default:
		return providers.NeedsUser(providers.ReasonUnauthorized, "GCP gives no access token (status %d): %s",
			status, c.advice)
	}
}

// withContext gives requests a context, which package jwt does not.
type withContext struct {
	ctx  context.Context
	next http.RoundTripper
}

func (t withContext) RoundTrip(r *http.Request) (*http.Response, error) {
	return t.next.RoundTrip(r.WithContext(t.ctx))
}
