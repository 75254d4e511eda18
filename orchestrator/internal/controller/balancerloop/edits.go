package balancerloop

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/spanlb/spanlb/orchestrator/internal/controller/share"
	"github.com/spanlb/spanlb/orchestrator/internal/model/accounts"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	reasonEditsWaiting = "EditsWaiting"
	// editPollInterval is how often a waiting edit checks the namespace's share again. The
	// check makes no cloud request.
	editPollInterval = 2 * time.Second
)

// admitted is the part of a RegionalBalancer's spec that is passed to the driver. It lags
// behind the spec while an edit waits for its namespace's share of the request budget.
type admitted struct {
	settings v1alpha1.Settings
	closed   bool
}

func (a *admitted) matches(spec *v1alpha1.RegionalBalancerSpec) bool {
	return a != nil && a.closed == spec.Closed && equality.Semantic.DeepEqual(a.settings, spec.Settings)
}

// admit moves r.admitted as close to the spec as the namespace's share allows, and reports
// whether the two now match.
func (r *reconciliation) admit(account *accounts.Account) bool {
	have, spec := r.admitted, &r.rb.Spec
	if have.matches(spec) {
		return true
	}
	want := &admitted{spec.Settings, spec.Closed}
	if have == nil {
		// A new Service, a new region and a controller restart do not count as edits. A
		// replacement balancer does.
		if spec.Generation == 1 || r.observed.Generation != 0 {
			r.admitted = want
			return true
		}
		have = &admitted{}
	}
	tenant, limit := share.Tenant{Account: account.Name, Namespace: r.rb.Namespace}, account.EditShare(r.rb.Namespace)
	begin := func(next *admitted, edit *share.Edit) {
		r.edit.ReleaseEstimate()
		r.admitted, r.edit = next, edit
	}
	estimate := limit.PerPort * (1 + changedPorts(have.settings.Ports, want.settings.Ports))
	if edit := r.shares.Admit(tenant, limit, estimate); edit != nil {
		begin(want, edit)
		return true
	}
	if r.admitted == nil {
		return false
	}
	podTargets := account.Cloud.Reading(have.settings).PodTargets
	if narrows(want, have) {
		begin(want, r.shares.Force(tenant))
	} else if less, changed := dropReleasedNodePorts(have, want, podTargets); changed {
		begin(less, r.shares.Force(tenant))
	}
	return r.admitted.matches(spec)
}

// changedPorts counts the listeners to remove and to add.
func changedPorts(have, want []v1alpha1.Port) (n int) {
	for _, port := range slices.Concat(have, want) {
		if !slices.Contains(have, port) || !slices.Contains(want, port) {
			n++
		}
	}
	return n
}

// narrows reports whether an edit may block a client that is allowed now. spanlb cannot
// read a firewall that an option names, so with one, any change of options counts.
func narrows(want, have *admitted) bool {
	return want.closed && !have.closed || settings.Narrower(want.settings.Access, have.settings.Access) ||
		want.settings.Firewalled && !maps.Equal(want.settings.Options, have.settings.Options)
}

// dropReleasedNodePorts stops using the nodePorts that the Service no longer has, since
// Kubernetes may give them to another tenant.
func dropReleasedNodePorts(have, want *admitted, podTargets bool) (_ *admitted, changed bool) {
	less := *have
	s := &less.settings
	s.Ports = nil
	for _, port := range have.settings.Ports {
		i := slices.IndexFunc(want.settings.Ports, func(w v1alpha1.Port) bool {
			return w.Protocol == port.Protocol && w.NodePort == port.NodePort &&
				(w.NodePort != 0 || w.Port == port.Port)
		})
		if i < 0 {
			continue
		}
		if podTargets {
			// Pod ports are looked up by the Service's current port names.
			port.Name, port.TargetPort = want.settings.Ports[i].Name, want.settings.Ports[i].TargetPort
		}
		s.Ports = append(s.Ports, port)
	}
	if s.HealthCheckNodePort != 0 && s.HealthCheckNodePort != want.settings.HealthCheckNodePort {
		s.Policy, s.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyCluster, 0
	}
	return &less, s.Policy != have.settings.Policy || !slices.Equal(s.Ports, have.settings.Ports)
}

// endEdit runs after a cloud call. An edit's requests are charged to its namespace until
// the targets' health is known or a call fails. Retries during a cloud outage are not
// charged.
func (r *reconciliation) endEdit(err error, again time.Duration) {
	if e := providers.AsError(err); e != nil && (e.Kind == providers.KindWorking || e.Kind == providers.KindThrottled) {
		return
	}
	if r.edit.ReleaseEstimate(); err != nil || again == 0 {
		r.edit = nil
	}
}

func editWaitingProblem(account *accounts.Account, namespace string) providers.Problem {
	limit := account.EditShare(namespace)
	var limits []string
	if limit.PerMinute > 0 {
		limits = append(limits, fmt.Sprint(limit.PerMinute, " a minute"))
	}
	if limit.PerHour > 0 {
		limits = append(limits, fmt.Sprint(limit.PerHour, " an hour"))
	}
	return providers.Problemf(reasonEditsWaiting,
		"the last edit waits, as namespace %s has used its share of the requests of CloudAccount %s (%s); "+
			"edit less often, or raise editRequestsPerMinute and editRequestsPerHour in its grant",
		namespace, account.Name, strings.Join(limits, ", "))
}
