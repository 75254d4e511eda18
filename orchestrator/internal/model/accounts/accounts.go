// Package accounts reads CloudAccounts and applies their grants.
package accounts

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/placement"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Account is a CloudAccount, parsed.
type Account struct {
	Name string
	Spec v1alpha1.CloudAccountSpec
	// Leaving is set while the account is being deleted. It keeps its balancers but gets no
	// new ones.
	Leaving bool
	// Restoring is set while the cluster's state may be older than the cloud's. No balancer
	// is then created or deleted in the account.
	Restoring bool
	Cloud     settings.Cloud
	// Config has no credentials.
	Config providers.Account
	// Fault, if not nil, says why the account cannot be used.
	Fault error

	placement placement.Account
	// coordinates has those that the account sets, by lower-case name.
	coordinates map[string]regions.Coordinates
}

// RestoringAnnotation is set by the operator on every account, before spanlb runs against
// an etcd restored from a snapshot. Unlike a flag, it also applies to replicas that the
// snapshot's own Deployment starts.
const RestoringAnnotation = "spanlb.dev/restoring"

// Restoring reports whether the account has RestoringAnnotation. To be safe, any value but
// "false" counts as true.
func Restoring(object *v1alpha1.CloudAccount) bool {
	value, set := object.Annotations[RestoringAnnotation]
	return set && !strings.EqualFold(strings.TrimSpace(value), "false")
}

// Set holds accounts by name.
type Set map[string]*Account

// Read parses an account.
func Read(catalog *settings.Catalog, object *v1alpha1.CloudAccount) *Account {
	spec := object.Spec
	a := &Account{Name: object.Name, Spec: spec, Leaving: object.DeletionTimestamp != nil, Restoring: Restoring(object)}
	cloud, known := catalog.Clouds[spec.Provider]
	a.Cloud, a.coordinates = cloud, map[string]regions.Coordinates{}
	a.placement = placement.Account{Name: a.Name, Provider: spec.Provider, OnPremises: cloud.OnPremises}
	for site := range spec.Regions {
		a.placement.Sites = append(a.placement.Sites, strings.ToLower(site))
	}
	err := fmt.Errorf("there is no provider %q; want one of %s", spec.Provider, strings.Join(catalog.Names, ", "))
	if known {
		err = a.parse(catalog.AccountOptions[spec.Provider])
	}
	if err != nil {
		a.Fault = providers.NeedsUser(providers.ReasonInvalidAccount, "CloudAccount %s: %v", a.Name, err)
	}
	return a
}

func (a *Account) parse(defaults providers.Options) error {
	if a.Spec.NodeSelector != nil {
		selector, err := metav1.LabelSelectorAsSelector(a.Spec.NodeSelector)
		if err != nil {
			return fmt.Errorf("nodeSelector: %w", err)
		}
		a.placement.Selector = selector
	}
	options, err := a.options(defaults, a.Spec.Options)
	if err != nil {
		return fmt.Errorf("options: %w", err)
	}
	a.Config = providers.Account{
		Name: a.Name, Endpoint: a.Spec.Endpoint, Options: options, Regions: map[string]providers.RegionSettings{},
	}
	for _, name := range slices.Sorted(maps.Keys(a.Spec.Regions)) {
		region, key := a.Spec.Regions[name], strings.ToLower(name)
		if _, twice := a.Config.Regions[key]; twice {
			return fmt.Errorf("regions: %s is there twice, in different letter case", key)
		}
		own, err := a.options(options, region.Options)
		if err != nil {
			return fmt.Errorf("regions.%s.options: %w", name, err)
		}
		a.Config.Regions[key] = providers.RegionSettings{Network: region.Network, Subnets: region.Subnets, Options: own}
		if region.Coordinates != "" {
			if a.coordinates[key], err = regions.ParseCoordinates(region.Coordinates); err != nil {
				return fmt.Errorf("regions.%s.coordinates: %.64q: %w", name, region.Coordinates, err)
			}
		}
	}
	return a.Cloud.Validate(a.Config)
}

// Coordinates says where a region is, by the account or else by its driver. It is empty if neither knows.
func (a *Account) Coordinates(region string) string {
	for _, table := range []map[string]regions.Coordinates{a.coordinates, a.Cloud.Coordinates} {
		if at, ok := table[region]; ok {
			return at.String()
		}
	}
	return ""
}

func (a *Account) options(under providers.Options, values map[string]string) (providers.Options, error) {
	parsed, unknown, faults := a.Cloud.AccountOptions.Parse(values)
	switch {
	case len(faults) > 0:
		return nil, fmt.Errorf("%s", faults[0].Message)
	case len(unknown) > 0 && len(a.Cloud.AccountOptions) == 0:
		return nil, fmt.Errorf("%s has no options; remove %.100q", a.Spec.Provider, unknown[0])
	case len(unknown) > 0:
		return nil, fmt.Errorf("%.100q is not a known option; did you mean %s?",
			unknown[0], settings.Nearest(a.Cloud.AccountOptions, unknown[0]))
	}
	options := providers.Options{}
	maps.Copy(options, under)
	maps.Copy(options, parsed)
	return options, nil
}

// Placement converts the accounts for the package placement.
func (s Set) Placement() []placement.Account {
	var all []placement.Account
	for _, a := range s {
		all = append(all, a.placement)
	}
	return all
}

// Has reports whether some account is of the provider.
func (s Set) Has(provider string) bool {
	for _, a := range s {
		if a.Spec.Provider == provider {
			return true
		}
	}
	return false
}

// SoleProvider reports whether all accounts are of one provider.
func (s Set) SoleProvider(provider string) bool {
	for _, a := range s {
		if a.Spec.Provider != provider {
			return false
		}
	}
	return true
}

// Usable returns the named account, or why a namespace cannot use it.
func (s Set) Usable(name, namespace string) (*Account, error) {
	a := s[name]
	switch {
	case a == nil:
		return nil, Missing(name)
	case a.Fault != nil:
		return nil, a.Fault
	case !a.Admits(namespace):
		return nil, providers.NeedsUser(ReasonNotGranted,
			"CloudAccount %s does not list namespace %s in its namespaces", name, namespace)
	}
	return a, nil
}

// Missing says that a balancer's account is gone.
func Missing(name string) error {
	return providers.NeedsUser(ReasonNoAccount,
		"CloudAccount %s is gone, so its balancers are left as they are; create it again", name)
}
