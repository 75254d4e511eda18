package accounts

import (
	"cmp"
	"slices"

	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Reasons of the problems with accounts.
const (
	ReasonNoAccount  = "NoAccount"
	ReasonNotGranted = "NotGranted"
)

const everything = "*"

// Admits reports whether a namespace may use the account.
func (a *Account) Admits(namespace string) bool {
	return len(a.Spec.Namespaces) == 0 || lists(a.Spec.Namespaces, namespace)
}

// Grant returns what a namespace may do.
func (a *Account) Grant(namespace string) v1alpha1.Grant {
	for _, g := range a.Spec.Grants {
		if lists(g.Namespaces, namespace) {
			return g
		}
	}
	return v1alpha1.Grant{}
}

// EditShare returns how many requests a namespace may cause by its edits.
func (a *Account) EditShare(namespace string) providers.Share {
	share, grant := a.Cloud.EditShare, a.Grant(namespace)
	share.PerMinute = cmp.Or(int(grant.EditRequestsPerMinute), share.PerMinute)
	share.PerHour = cmp.Or(int(grant.EditRequestsPerHour), share.PerHour)
	return share
}

// Permit checks the cloud resources that a Service's annotations name against its
// namespace's grant. PermitAddress checks reserved addresses, once they are resolved.
func (a *Account) Permit(namespace string, uses v1alpha1.AllowedResources, adopts bool) error {
	grant := a.Grant(namespace)
	if adopts && !grant.Adopt {
		return providers.NeedsUser(ReasonNotGranted,
			"namespace %s may not adopt balancers; CloudAccount %s needs a grant to it with adopt: true",
			namespace, a.Name)
	}
	if grant.Only == nil {
		return nil
	}
	for _, kind := range []struct {
		field         string
		used, allowed []string
	}{
		{"addresses", uses.Addresses, grant.Only.Addresses},
		{"certificates", uses.Certificates, grant.Only.Certificates},
		{"firewalls", uses.Firewalls, grant.Only.Firewalls},
		{"subnets", uses.Subnets, grant.Only.Subnets},
	} {
		for _, name := range kind.used {
			if !lists(kind.allowed, name) {
				return a.notListed(namespace, name, kind.field)
			}
		}
	}
	return nil
}

// PermitAddress checks a resolved address against a namespace's grant.
func (a *Account) PermitAddress(namespace string, address v1alpha1.HeldAddress) error {
	only := a.Grant(namespace).Only
	allows := func(text string) bool { return text == everything || settings.Names(text, address) }
	if only == nil || slices.ContainsFunc(only.Addresses, allows) {
		return nil
	}
	return a.notListed(namespace, address.Address, "addresses")
}

func (a *Account) notListed(namespace, name, field string) error {
	return providers.NeedsUser(ReasonNotGranted,
		"namespace %s may not use %q; add it to only.%s in its grant in CloudAccount %s",
		namespace, name, field, a.Name)
}

func lists(list []string, name string) bool {
	return slices.Contains(list, name) || slices.Contains(list, everything)
}
