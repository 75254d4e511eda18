package cli

import (
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/aws"
	"github.com/spanlb/spanlb/providers/azure"
	"github.com/spanlb/spanlb/providers/gcp"
	"github.com/spanlb/spanlb/providers/hetzner"
	"github.com/spanlb/spanlb/providers/linode"
	"github.com/spanlb/spanlb/providers/metallb"
	"github.com/spanlb/spanlb/providers/static"
)

// drivers lists the providers of this build.
func drivers() []providers.Provider {
	return []providers.Provider{
		aws.New(),
		azure.New(),
		gcp.New(),
		hetzner.New(),
		linode.New(),
		metallb.New(),
		static.New(),
	}
}
