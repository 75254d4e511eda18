// Package orchestrator runs spanlb's control loops, and works out what its
// commands report. It knows no cloud by name.
package orchestrator

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/spanlb/spanlb/dnsname"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/providers"
)

// Config is what the controller and the commands must agree on.
type Config struct {
	// Cluster is the cluster id.
	Cluster   string
	Zone      dnsname.Zone
	Providers []providers.Provider
	// AccountOptions are defaults for every account's options, by provider.
	AccountOptions map[string]providers.Options

	// Classes are claimed besides spanlb.dev/global.
	Classes []string
	// DefaultImplementation also claims Services with no class.
	DefaultImplementation bool
	// Internal, Bridge and TTL are the defaults for Services that do not set them.
	Internal bool
	Bridge   bool
	TTL      time.Duration
	// MaxBalancersPerService caps a Service's regions. Zero means no cap.
	MaxBalancersPerService int
}

func (c Config) catalog() (*settings.Catalog, error) {
	if c.Cluster == "" {
		return nil, errors.New("--cluster-id is needed: it marks this cluster's balancers in the clouds")
	}
	if faults := validation.IsDNS1123Label(strings.ToLower(c.Cluster)); len(faults) > 0 {
		return nil, fmt.Errorf("--cluster-id %q: want at most 63 letters, digits and inner hyphens", c.Cluster)
	}
	if c.TTL < 0 || c.TTL > 24*time.Hour || c.TTL%time.Second != 0 {
		return nil, fmt.Errorf("--dns-ttl %s: want whole seconds from 0s to 24h", c.TTL)
	}
	catalog := settings.NewCatalog(settings.Defaults{
		Cluster: strings.ToLower(c.Cluster), Zone: c.Zone, AccountOptions: c.AccountOptions,
		Classes: c.Classes, DefaultImplementation: c.DefaultImplementation,
		Internal: c.Internal, Bridge: c.Bridge, TTL: c.TTL, MaxBalancers: c.MaxBalancersPerService,
	}, c.Providers)
	for name, options := range c.AccountOptions {
		if cloud, ok := catalog.Clouds[name]; !ok {
			return nil, fmt.Errorf("there are options for %s, which is no provider", name)
		} else if err := cloud.Validate(providers.Account{Options: options}); err != nil {
			return nil, fmt.Errorf("the flags for %s: %w", name, err)
		}
	}
	return catalog, nil
}
