//go:build e2e

package install

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/e2e/internal/controlplane"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

var patient = wait.Poll{Every: 200 * time.Millisecond, Timeout: 3 * time.Minute}

// The API server's audit log shows every permission that spanlb uses or lacks,
// even where spanlb carries on without it.
const auditRule = `userGroups: ["system:serviceaccounts:spanlb-system"]`

// permission reads as "spanlb: patch services/status".
func permission(account, verb, group, resource string) string {
	return strings.TrimSuffix(fmt.Sprintf("%s: %s %s.%s", account, verb, resource, group), ".")
}

func permissionFor(r controlplane.AuditEvent) string {
	account := r.User.Username[strings.LastIndex(r.User.Username, ":")+1:]
	return permission(account, r.Verb, r.ObjectRef.APIGroup, r.Resource())
}

// requests returns all that spanlb has asked of the API server. It reads only what is new in the log.
func (c *cluster) requests() ([]controlplane.AuditEvent, error) {
	events, next, err := c.Audit(c.auditOffset)
	c.audited, c.auditOffset = append(c.audited, events...), next
	return c.audited, err
}

// refusal is the first request of spanlb's that RBAC or a policy refused.
func (c *cluster) refusal() error {
	all, err := c.requests()
	for _, r := range all {
		status := r.ResponseStatus
		if status.Code == http.StatusForbidden && !strings.Contains(status.Message, "being terminated") {
			return fmt.Errorf("refused %s: %s", permissionFor(r), status.Message)
		}
	}
	return err
}

// await repeats a check until it passes, and fails at once on a refusal.
func (c *cluster) await(ctx context.Context, check func() error) error {
	return patient.For(ctx, func() error {
		err := check()
		if refusal := c.refusal(); refusal != nil {
			return wait.Abort(refusal)
		}
		return err
	})
}

// notExercised lists the permissions that are needed only in cases that the test does not cause.
var notExercised = map[string]string{
	"spanlb: create configmaps":                    "server-side apply needs it, and is logged as a patch",
	"spanlb: patch events":                         "for an event that repeats",
	"spanlb: patch events.events.k8s.io":           "for an event that repeats",
	"spanlb: list events":                          "for an address that MetalLB refuses",
	"spanlb: delete servicehistories.spanlb.dev":   "a week after the Service is gone",
	"spanlb-dns: get regionalbalancers.spanlb.dev": "shows nothing that list does not",
}

// wantLeastPrivilege checks that every permission that the chart grants has been used. A refused
// request also fails the test, so no used permission can be removed from the chart unnoticed.
func (c *cluster) wantLeastPrivilege(t *testing.T) {
	requests, err := c.requests()
	must.OK(t, err)
	used := map[string]bool{}
	for _, r := range requests {
		used[permissionFor(r)] = true
		if r.Verb == "watch" {
			// A watch may do the first listing itself, if the API server can.
			r.Verb = "list"
			used[permissionFor(r)] = true
		}
	}
	granted := c.granted(t)
	for _, p := range granted {
		if !used[p] && notExercised[p] == "" {
			t.Errorf("granted and never used: %s", p)
		}
	}
	t.Logf("%d permissions are granted, and %d requests were made", len(granted), len(requests))
}

func (c *cluster) granted(t *testing.T) (all []string) {
	ours := metav1.ListOptions{
		LabelSelector: "app.kubernetes.io/name=spanlb,!rbac.authorization.k8s.io/aggregate-to-view",
	}
	add := func(role string, rules []rbacv1.PolicyRule) {
		for _, rule := range rules {
			for _, resource := range rule.Resources {
				for _, verb := range rule.Verbs {
					all = append(all,
						permission(strings.TrimSuffix(role, "-tls"), verb, strings.Join(rule.APIGroups, ","), resource))
				}
			}
		}
	}
	clusterRoles, err := c.Clientset.RbacV1().ClusterRoles().List(t.Context(), ours)
	must.OK(t, err)
	for _, role := range clusterRoles.Items {
		add(role.Name, role.Rules)
	}
	roles, err := c.Clientset.RbacV1().Roles("").List(t.Context(), ours)
	must.OK(t, err)
	for _, role := range roles.Items {
		add(role.Name, role.Rules)
	}
	slices.Sort(all)
	return slices.Compact(all)
}
