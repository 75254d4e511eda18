package azure

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/spanlb/spanlb/providers"
)

// credentials get access tokens with a client secret or a workload identity. They never ask a metadata service.
type credentials struct {
	config clientcredentials.Config
	tenant string
	// tokenFile holds a workload identity's assertion, which the kubelet renews.
	tokenFile string
	client    *http.Client

	// turn is a lock for which a caller can stop waiting.
	turn  chan struct{}
	token atomic.Pointer[oauth2.Token]
}

func newCredentials(account providers.Account, client *http.Client) (*credentials, error) {
	c := &credentials{client: client, turn: make(chan struct{}, 1)}
	authority := optAuthority.Get(account.Options)
	if account.Credentials == nil {
		c.tenant, c.config.ClientID = os.Getenv("AZURE_TENANT_ID"), os.Getenv("AZURE_CLIENT_ID")
		c.tokenFile = os.Getenv("AZURE_FEDERATED_TOKEN_FILE")
		authority = cmp.Or(authority, os.Getenv("AZURE_AUTHORITY_HOST"))
	} else {
		key := func(name string) string { return strings.TrimSpace(string(account.Credentials[name])) }
		c.tenant, c.config.ClientID, c.config.ClientSecret = key("tenant-id"), key("client-id"), key("client-secret")
	}
	if c.tenant == "" || c.config.ClientID == "" || c.tokenFile+c.config.ClientSecret == "" {
		return nil, invalidAccount("the account needs a Secret with the keys tenant-id, client-id and client-secret, " +
			"or no Secret and a workload identity, which sets AZURE_TENANT_ID, AZURE_CLIENT_ID and " +
			"AZURE_FEDERATED_TOKEN_FILE")
	}
	authority = strings.TrimRight(cmp.Or(authority, cloud.AzurePublic.ActiveDirectoryAuthorityHost), "/")
	c.config.TokenURL = authority + "/" + url.PathEscape(c.tenant) + "/oauth2/v2.0/token"
	c.config.AuthStyle = oauth2.AuthStyleInParams
	c.config.Scopes = []string{"https://management.core.windows.net//.default"}
	if strings.HasPrefix(account.Endpoint, "https://management.") {
		// A national cloud takes only tokens that were issued for it.
		c.config.Scopes = []string{strings.TrimRight(account.Endpoint, "/") + "/.default"}
	}
	return c, nil
}

func (c *credentials) accessToken(ctx context.Context) (string, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return "", noReply(ctx.Err(), "log in")
	}
	if token := c.token.Load(); token.Valid() {
		return token.AccessToken, nil
	}
	config := c.config
	if c.tokenFile != "" {
		assertion, err := os.ReadFile(c.tokenFile)
		if err != nil {
			return "", invalidAccount("could not read the workload identity's token: %v", err)
		}
		config.EndpointParams = url.Values{
			"client_assertion_type": {"urn:ietf:params:oauth:client-assertion-type:jwt-bearer"},
			"client_assertion":      {strings.TrimSpace(string(assertion))},
		}
	}
	token, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, c.client))
	if err != nil {
		return "", loginError(err)
	}
	c.token.Store(token)
	return token.AccessToken, nil
}

var loginCode = regexp.MustCompile(`AADSTS\d+`)

// loginError keeps only the codes of a refusal. Its text has a request id and a time, and may quote the request.
func loginError(err error) error {
	refusal, answered := errors.AsType[*oauth2.RetrieveError](err)
	if !answered {
		return noReply(err, "log in")
	}
	switch status := refusal.Response.StatusCode; {
	case status == http.StatusTooManyRequests:
		return providers.Throttled(retryAfter(refusal.Response.Header))
	case status >= http.StatusInternalServerError || refusal.ErrorCode == "":
		return providers.Retry(nil, "could not log in: the login host answered with status %d", status)
	}
	return providers.NeedsUser(providers.ReasonUnauthorized,
		"could not log in (%.60s); check the tenant, the client id, and the secret's value and expiry or the "+
			"federated credential",
		strings.TrimSpace(refusal.ErrorCode+" "+loginCode.FindString(refusal.ErrorDescription)))
}

// hide removes the credentials from a text of Azure's.
func (c *credentials) hide(text string) string {
	secrets := []string{c.config.ClientSecret, c.config.ClientID, c.tenant}
	if token := c.token.Load(); token != nil {
		secrets = append(secrets, token.AccessToken)
	}
	for _, secret := range where(secrets, func(s string) bool { return s != "" }) {
		text = strings.ReplaceAll(text, secret, "(hidden)")
	}
	return text
}
