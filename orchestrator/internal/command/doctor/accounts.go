package doctor

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/orchestrator/internal/command/clouds"
	"github.com/spanlb/spanlb/orchestrator/internal/command/render"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// nearlyFull is the percentage of a quota that draws a warning.
const nearlyFull = 80

func (e *exam) accounts(ctx context.Context) {
	if len(e.Accounts) == 0 {
		e.add("credentials", "accounts", Fail, "there is no CloudAccount", "create one for each provider that has nodes")
	}
	for _, s := range e.SurveyAll(ctx, e.world) {
		if e.credentials(s) {
			e.quota(s)
		}
		if status := e.Accounts[s.Account.Name].Status; status.OrphanCount > 0 {
			e.add("orphans", s.Account.Name, Warn, render.Count(int(status.OrphanCount), "balancer")+" with no Service: "+decide.Some(status.Orphans), "spanlb gc")
		}
	}
}

// credentials reports whether the account could be listed from here. The
// controller may fare differently: it has its own network and, with no Secret,
// its own identity.
func (e *exam) credentials(s *clouds.Survey) bool {
	name, secret := s.Account.Name, s.Account.Spec.CredentialsSecret
	trouble := s.Trouble
	for _, l := range s.Listings {
		if trouble == nil && !l.Idle {
			trouble = l.Trouble
		}
	}
	seen := meta.FindStatusCondition(e.Accounts[name].Status.Conditions, v1alpha1.ConditionReady)
	works := seen != nil && seen.Status == metav1.ConditionTrue
	switch fault := providers.AsError(trouble); {
	case fault == nil && (seen == nil || works):
		e.add("credentials", name, OK, "the credentials work", "")
	case fault == nil:
		e.add("credentials", name, Fail, "they work from here, but the controller says: "+seen.Message, "if that stays, check the controller's network and identity")
	case works && (fault.Kind != providers.KindNeedsUser || secret == ""):
		e.add("credentials", name, Warn, "they work for the controller, but could not be tested from here: "+clouds.Explain(trouble), "")
	case fault.Kind != providers.KindNeedsUser:
		e.add("credentials", name, Fail, clouds.Explain(trouble), "check the provider's status, the account's endpoint and the network")
	case secret == "" || fault.Reason == providers.ReasonInvalidAccount:
		e.add("credentials", name, Fail, fault.Message, "kubectl edit cloudaccount "+name)
	default:
		e.add("credentials", name, Fail, fault.Message, fmt.Sprintf("put working credentials in the Secret %s/%s", e.Namespace, secret))
	}
	return trouble == nil
}

// quota counts only this cluster's balancers, since a listing shows no others.
func (e *exam) quota(s *clouds.Survey) {
	name, total := s.Account.Name, 0
	shown := len(e.Checks)
	for _, l := range s.Listings {
		total += len(l.Balancers)
		if s.Standing.Quota > 0 && l.Trouble == nil && (!l.Idle || len(l.Balancers) > 0) {
			e.usage(strings.TrimSpace(name+" "+l.Region), len(l.Balancers), s.Standing.Quota, "the provider allows", "ask the provider for a higher limit")
		}
	}
	if limit := s.Account.Spec.MaxBalancers; limit != nil {
		e.usage(name, total, int(*limit), "maxBalancers allows", "raise maxBalancers in the CloudAccount")
	}
	for _, all := range e.Balancers {
		for _, rb := range all {
			if ready := meta.FindStatusCondition(rb.Status.Conditions, v1alpha1.ConditionReady); rb.Spec.Account == name && ready != nil && ready.Reason == providers.ReasonQuotaExceeded {
				e.add("quota", name, Fail, ready.Message, "ask the provider for a higher limit; `spanlb gc` lists balancers that no Service has")
				return
			}
		}
	}
	if len(e.Checks) == shown && !s.Account.Cloud.OnPremises {
		e.add("quota", name, OK, "this cluster has "+render.Count(total, "balancer")+"; no limit is known", "")
	}
}

func (e *exam) usage(subject string, used, limit int, who, next string) {
	message := fmt.Sprintf("this cluster has %s, and %s %d", render.Count(used, "balancer"), who, limit)
	if used*100 < limit*nearlyFull {
		e.add("quota", subject, OK, message, "")
	} else {
		e.add("quota", subject, Warn, message, next)
	}
}
