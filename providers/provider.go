// Package providers is the contract between spanlb and a cloud: what a driver
// is given, what it reports, and how its annotations are declared. Each
// subfolder is one driver.
package providers

import (
	"context"
	"net/http"
	"time"

	"k8s.io/client-go/rest"

	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Provider is what is known of a cloud without credentials. Its methods do no
// I/O and are safe for concurrent use.
type Provider interface {
	Info() Info
	// Read says what the provider's annotations mean beyond its own balancers.
	// Each option has passed its Declaration; Read fails, with NeedsUser, when
	// they do not fit each other or the ports, and then still returns all that
	// it could read. It is called for every Service that has such annotations,
	// whether or not the provider has a region.
	Read(options Options, ports []v1alpha1.Port) (Reading, error)
	// Assess says whether the spec can be served, and at what price. The
	// account has no credentials here, and the spec no ID, Reserved or
	// Certificates.
	Assess(account Account, spec Spec) Assessment
	// Validate checks that an account's options fit each other. Each has
	// passed its Declaration, and the account has no credentials here.
	Validate(account Account) error
	// Open makes a driver, which starts no goroutine that outlives a call. It
	// is called again when the credentials or the account's settings change.
	Open(account Account) (Driver, error)
}

// Driver acts on one account. Calls run concurrently, but never two for the
// same balancer. No call sleeps or retries: it returns an *Error that says
// when to call again. A driver's memory is only a cache, since the process
// may die between any two requests.
type Driver interface {
	// Check proves that the credentials work.
	Check(ctx context.Context, q Query) (Standing, error)
	// List returns every balancer tagged for q.Cluster, from any install,
	// half-built and preserved ones included. It fails rather than return a part.
	List(ctx context.Context, q Query) ([]Balancer, error)
	// Resolve looks up a reserved address by any of its names. It returns nil
	// when the account is seen not to have it.
	Resolve(ctx context.Context, q Query, name string) (*Reservation, error)
	// Ensure brings one balancer to the spec, writing only what differs, and
	// returns nil once the cloud matches. Whatever it saw and wrote comes back
	// with any error. It finds the balancer by spec.ID, else by the owner's
	// tags or name, and changes nothing that spec.Owner.Admit refuses. It
	// makes spec.ID anew only when the cloud says of that very id that it is
	// gone; missing from a listing is not enough.
	Ensure(ctx context.Context, spec Spec) (Outcome, error)
	// Delete removes a balancer and all that was made for it, and returns nil
	// once they are seen to be gone. It never adopts, and never deletes what
	// spec.Owner.Admit refuses: a foreign balancer of the same name counts as
	// none, and one of another install fails with Admit's error. Given spec.ID
	// it deletes no other balancer: if another has the owner's tags, it leaves
	// that and the parts, and fails with Replaced. For an orphan the spec has
	// only Owner, ID and Since.
	Delete(ctx context.Context, spec Spec) error
}

// Info describes a provider.
type Info struct {
	// Name is the value of a CloudAccount's provider field.
	Name string
	// OnPremises providers take their nodes from the account, not from the
	// nodes' own provider, and `plan` assumes no account for them.
	OnPremises bool
	// Prefixes begin the annotation keys that are this provider's. A key under
	// one of them that is not declared draws a warning.
	Prefixes []string
	// Annotations declares what the provider reads on a Service.
	Annotations Table
	// AccountOptions declares the keys of a CloudAccount's options.
	AccountOptions Table
	// NodeAnnotations are the keys that the driver reads on nodes. The rest are
	// dropped to save memory.
	NodeAnnotations []string
	// FixedExposure is set when going between public and internal takes a new
	// balancer.
	FixedExposure bool
	// FixedAddresses is set when a change of reserved addresses takes a new
	// balancer.
	FixedAddresses bool
	// EditShare is how much of an account's request budget one namespace may
	// spend by editing its Services, unless its grant says otherwise.
	EditShare Share
}

// Share is a part of a request budget.
type Share struct {
	// PerMinute and PerHour are numbers of requests. Zero means no limit.
	PerMinute, PerHour int
	// PerPort is about how many requests it takes to change one port. An edit
	// begins only if the share has room for its estimate.
	PerPort int
}

// Account is a CloudAccount as a driver sees it.
type Account struct {
	Name     string
	Endpoint string
	// Credentials is the data of the account's Secret, or nil if it names none.
	Credentials map[string][]byte
	Options     Options
	// Regions is keyed by lower-case name.
	Regions map[string]RegionSettings
	// Transport must carry every request to the cloud. Nil means the default.
	Transport http.RoundTripper
	// Kubernetes reaches the cluster, for drivers whose balancers live there.
	Kubernetes *rest.Config
	// ReportBudget, if not nil, is told how many requests the cloud will still take.
	ReportBudget func(remaining int)
}

// RegionSettings are an account's settings for one region.
type RegionSettings struct {
	Network string
	Subnets []string
	// Options are the account's, with the region's laid over them.
	Options Options
}

// Region returns the settings for a region, which needs no entry.
func (a Account) Region(name string) RegionSettings {
	if r, ok := a.Regions[name]; ok {
		return r
	}
	return RegionSettings{Options: a.Options}
}

// Query scopes a read.
type Query struct {
	// Cluster is the cluster id.
	Cluster string
	// Regions are where to look first if the cloud has one API per region:
	// List gets exactly one, and the other calls those in use, if any. A cloud
	// with one API ignores them.
	Regions []string
	// Since lets calls share a listing: one begun at or after this time is
	// fresh enough. The zero time accepts any.
	Since time.Time
}

// Standing is what Check learns of an account.
type Standing struct {
	// Identity is the cloud's id for the account, or empty if it shows none.
	Identity string
	// Regions lists all regions if each must be listed by itself, and is
	// empty if one List covers the account.
	Regions []string
	// Quota is how many balancers the cloud allows in one List's scope, or 0
	// if it does not say.
	Quota int
}

// Assessment is a provider's verdict on a spec.
type Assessment struct {
	// Refusals each mean that the region gets no balancer.
	Refusals []Problem
	Warnings []Problem
	// MonthlyPrice is the zero value when the balancer costs nothing.
	MonthlyPrice Price
}

// Price is an estimate in hundredths of a currency, before tax and traffic.
type Price struct {
	Cents    int64
	Currency string
}
