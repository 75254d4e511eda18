package aws

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"

	"github.com/spanlb/spanlb/providers"
)

// The keys of an account's Secret.
const (
	keyID          = "access-key-id"
	keySecret      = "secret-access-key"
	keyToken       = "session-token"
	fallbackRegion = "us-east-1"
)

// session holds what all regions of an account share.
type session struct {
	base             sdk.Config
	role, externalID string
}

// httpClient sends a copy of each request's body. The SDK closes the original as soon as the response header arrives.
// If the transport has not read the body's EOF by then, it treats that as a failed write, and closes the connection in
// the middle of the response.
type httpClient struct{ *http.Client }

func (c httpClient) Do(req *http.Request) (*http.Response, error) {
	if req.Body != nil && req.Body != http.NoBody {
		body, err := io.ReadAll(req.Body)
		if err != nil {
			return nil, err
		}
		req = req.Clone(req.Context())
		req.Body = io.NopCloser(bytes.NewReader(body))
	}
	return c.Client.Do(req)
}

func newSession(account providers.Account) (*session, error) {
	s := &session{role: roleARN.Get(account.Options), externalID: externalID.Get(account.Options)}
	s.base = sdk.Config{
		BaseEndpoint: optional(account.Endpoint),
		Retryer:      func() sdk.Retryer { return sdk.NopRetryer{} },
		AppID:        "spanlb",
		HTTPClient: httpClient{&http.Client{
			Transport: account.Transport,
			Timeout:   30 * time.Second,
			// A redirect would carry the session token elsewhere.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}},
	}
	if account.Credentials == nil {
		return s, s.useDefaultChain(account)
	}
	text := func(key string) string { return strings.TrimSpace(string(account.Credentials[key])) }
	for _, key := range []string{keyID, keySecret} {
		if text(key) == "" {
			return nil, providers.NeedsUser(providers.ReasonInvalidAccount,
				"the account's Secret has no key %q; it needs %s and %s, and may have %s",
				key, keyID, keySecret, keyToken)
		}
	}
	s.base.Credentials = credentials.NewStaticCredentialsProvider(text(keyID), text(keySecret), text(keyToken))
	return s, nil
}

func (s *session) useDefaultChain(account providers.Account) error {
	names := slices.Concat(onlyRegions.Get(account.Options), sortedKeys(account.Regions), []string{fallbackRegion})
	defaultRegion := cmp.Or(names...)
	options := []func(*config.LoadOptions) error{
		config.WithDefaultRegion(defaultRegion), config.WithBaseEndpoint(account.Endpoint),
		config.WithRetryer(s.base.Retryer),
	}
	// The SDK can add a CA bundle only to an HTTP client of its own making.
	if os.Getenv("AWS_CA_BUNDLE") == "" {
		options = append(options, config.WithHTTPClient(s.base.HTTPClient))
	}
	loaded, err := config.LoadDefaultConfig(context.Background(), options...)
	if err != nil {
		return &providers.Error{
			Kind: providers.KindNeedsUser, Cause: err, Problem: providers.Problemf(providers.ReasonInvalidAccount,
				"the AWS SDK cannot read its environment or shared configuration; the controller's log has the cause"),
		}
	}
	s.base.Region, s.base.Credentials = loaded.Region, loaded.Credentials
	// These carry the operator's choice of FIPS, dual-stack or private endpoints.
	if account.Endpoint == "" {
		s.base.BaseEndpoint, s.base.ConfigSources = loaded.BaseEndpoint, loaded.ConfigSources
	}
	return nil
}

// in returns the configuration for a region. Each region assumes the role through its own STS endpoint, so that an
// outage in one region does not affect the others.
func (s *session) in(region string) sdk.Config {
	cfg := s.base.Copy()
	cfg.Region = region
	if s.role != "" {
		assume := stscreds.NewAssumeRoleProvider(sts.NewFromConfig(cfg), s.role, func(o *stscreds.AssumeRoleOptions) {
			o.RoleSessionName, o.ExternalID, o.Duration = "spanlb", optional(s.externalID), time.Hour
		})
		cfg.Credentials = sdk.NewCredentialsCache(assume, func(o *sdk.CredentialsCacheOptions) {
			o.ExpiryWindow = 5 * time.Minute
		})
	}
	return cfg
}

// fetchCredentials runs before each request, so that a failure to get credentials is not reported as a failure of that
// request. The SDK caches them.
func fetchCredentials(ctx context.Context, cfg sdk.Config) error {
	_, err := cfg.Credentials.Retrieve(ctx)
	if err == nil {
		return nil
	}
	if op, ok := errors.AsType[*smithy.OperationError](err); ok && op.ServiceID == sts.ServiceID {
		return classify("sts:"+op.OperationName, cfg.Region, err)
	}
	const advice = "the AWS SDK's default chain gives no credentials: give the controller's Pod a role, " +
		"or the account a credentialsSecret"
	if _, unreachable := errors.AsType[*url.Error](err); unreachable || ctx.Err() != nil {
		return providers.Retry(err, advice)
	}
	return &providers.Error{
		Kind: providers.KindNeedsUser, Cause: err, Problem: providers.Problemf(providers.ReasonUnauthorized, advice),
	}
}
