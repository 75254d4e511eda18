package testbed

import (
	"context"

	"github.com/spanlb/spanlb/providers"
)

// AmendRed restarts the controller with a red cloud whose Info, and each of whose outcomes, the functions change.
func (b *Bed) AmendRed(info func(*providers.Info), outcome func(*providers.Outcome)) {
	b.Stop()
	red := b.Catalog.Clouds["red"]
	info(&red.Info)
	red.Provider = amendedProvider{red.Provider, outcome}
	b.Catalog.Clouds["red"] = red
	b.Start()
}

type amendedProvider struct {
	providers.Provider
	amend func(*providers.Outcome)
}

// Assess refuses nothing, since a passthrough cloud is given no nodePorts.
func (amendedProvider) Assess(providers.Account, providers.Spec) providers.Assessment {
	return providers.Assessment{}
}

func (p amendedProvider) Open(account providers.Account) (providers.Driver, error) {
	d, err := p.Provider.Open(account)
	return amendedDriver{d, p.amend}, err
}

type amendedDriver struct {
	providers.Driver
	amend func(*providers.Outcome)
}

func (d amendedDriver) Ensure(ctx context.Context, spec providers.Spec) (providers.Outcome, error) {
	outcome, err := d.Driver.Ensure(ctx, spec)
	d.amend(&outcome)
	return outcome, err
}
