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

// quotaWarnPercent is the percentage of a quota that draws a warning.
const quotaWarnPercent = 80

func (c *checker) accounts(ctx context.Context) {
	if len(c.Accounts) == 0 {
		c.add("credentials", "accounts", Fail, "there is no CloudAccount",
			"create one for each provider that has nodes")
	}
	access := c.Access
	access.Quotas = true
	for _, s := range access.SurveyAll(ctx, c.world) {
		if c.credentials(s) {
			c.quota(s)
		}
		if status := c.Accounts[s.Account.Name].Status; status.OrphanCount > 0 {
			c.add("orphans", s.Account.Name, Warn, render.Count(int(status.OrphanCount), "balancer")+
				" with no Service: "+decide.Some(status.Orphans), "spanlb gc")
		}
	}
}

// credentials reports whether the account could be listed from this machine. The controller's result may differ: it has
// its own network and, if the account names no Secret, its own cloud identity.
func (c *checker) credentials(s *clouds.Survey) bool {
	name, secret := s.Account.Name, s.Account.Spec.CredentialsSecret
	failure := s.Trouble
	for _, l := range s.Listings {
		if failure == nil && !l.Idle {
			failure = l.Trouble
		}
	}
	seen := meta.FindStatusCondition(c.Accounts[name].Status.Conditions, v1alpha1.ConditionReady)
	works := seen != nil && seen.Status == metav1.ConditionTrue
	switch fault := providers.AsError(failure); {
	case fault == nil && (seen == nil || works):
		c.add("credentials", name, OK, "the credentials work", "")
	case fault == nil:
		c.add("credentials", name, Fail, "they work from here, but the controller says: "+seen.Message,
			"if that stays, check the controller's network and identity")
	case works && (fault.Kind != providers.KindNeedsUser || secret == ""):
		c.add("credentials", name, Warn,
			"they work for the controller, but could not be tested from here: "+clouds.Explain(failure), "")
	case fault.Kind != providers.KindNeedsUser:
		c.add("credentials", name, Fail, clouds.Explain(failure),
			"check the provider's status, the account's endpoint and the network")
	case secret == "" || fault.Reason == providers.ReasonInvalidAccount:
		c.add("credentials", name, Fail, fault.Message, "kubectl edit cloudaccount "+name)
	default:
		c.add("credentials", name, Fail, fault.Message,
			fmt.Sprintf("put working credentials in the Secret %s/%s", c.Namespace, secret))
	}
	return failure == nil
}

// quota counts only this cluster's balancers, since a listing shows no others, unless the cloud gives the count.
func (c *checker) quota(s *clouds.Survey) {
	name, total := s.Account.Name, 0
	shown := len(c.Checks)
	for _, l := range s.Listings {
		total += len(l.Balancers)
		if s.Standing.Quota > 0 && l.Trouble == nil && (!l.Idle || len(l.Balancers) > 0) {
			c.usage(strings.TrimSpace(name+" "+l.Region), len(l.Balancers), s.Standing.Quota, "the provider allows",
				"ask the provider for a higher limit")
		}
	}
	for _, q := range s.Standing.Quotas {
		c.gauge(strings.TrimSpace(name+" "+q.Region), fmt.Sprintf("%d of %d %s are in use", q.Used, q.Limit, q.Name),
			q.Used, q.Limit, "ask the provider for a higher limit")
	}
	if limit := s.Account.Spec.MaxBalancers; limit != nil {
		c.usage(name, total, int(*limit), "maxBalancers allows", "raise maxBalancers in the CloudAccount")
	}
	for _, all := range c.Balancers {
		for _, rb := range all {
			ready := meta.FindStatusCondition(rb.Status.Conditions, v1alpha1.ConditionReady)
			if rb.Spec.Account == name && ready != nil && ready.Reason == providers.ReasonQuotaExceeded {
				c.add("quota", name, Fail, ready.Message,
					"ask the provider for a higher limit; `spanlb gc` lists balancers that no Service has")
				return
			}
		}
	}
	if len(c.Checks) == shown && !s.Account.Cloud.OnPremises {
		c.add("quota", name, OK, "this cluster has "+render.Count(total, "balancer")+"; no limit is known", "")
	}
}

func (c *checker) usage(subject string, used, limit int, who, next string) {
	message := fmt.Sprintf("this cluster has %s, and %s %d", render.Count(used, "balancer"), who, limit)
	c.gauge(subject, message, used, limit, next)
}

func (c *checker) gauge(subject, message string, used, limit int, next string) {
	if used*100 < limit*quotaWarnPercent {
		c.add("quota", subject, OK, message, "")
	} else {
		c.add("quota", subject, Warn, message, next)
	}
}
