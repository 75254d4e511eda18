package fakecloud

import (
	"slices"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Provider returns the cloud's provider. It takes the nodes whose providerID
// begins with the cloud's name, and gives an edit Hetzner's share. An account's
// Transport must lead to the Cloud.
func (c *Cloud) Provider() providers.Provider { return provider{c} }

type provider struct{ cloud *Cloud }

func (p provider) Info() providers.Info {
	return providers.Info{Name: p.cloud.name, FixedAddresses: true, EditShare: providers.Share{PerMinute: 300, PerHour: 900, PerPort: 1}}
}

func (provider) Read(providers.Options, []v1alpha1.Port) (providers.Reading, error) {
	return providers.Reading{}, nil
}

func (provider) Assess(_ providers.Account, spec providers.Spec) (a providers.Assessment) {
	if slices.ContainsFunc(spec.Ports, func(p v1alpha1.Port) bool { return p.NodePort == 0 }) {
		a.Refusals = append(a.Refusals, providers.Problemf(providers.ReasonNoNodePort, "every port needs a nodePort"))
	}
	return a
}

func (provider) Validate(providers.Account) error { return nil }

func (p provider) Open(account providers.Account) (providers.Driver, error) {
	d := &driver{cloud: p.cloud, transport: account.Transport, listings: map[string]listing{}}
	if d.transport == nil {
		d.transport = p.cloud
	}
	return d, nil
}
