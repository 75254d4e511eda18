package conformance_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/conformance"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	azuresim "github.com/spanlb/spanlb/e2e/internal/sim/azure"
	gcpsim "github.com/spanlb/spanlb/e2e/internal/sim/gcp"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/azure"
	"github.com/spanlb/spanlb/providers/gcp"
)

func atGCP(t *testing.T) *lab {
	env := simtest.New(t)
	cloud := gcpsim.New(env.World, gcpsim.Options{OperationTime: -1})
	l := newLab(t, env, cloud, "us-central1")
	l.Provider, l.IsWrite, l.Leftovers = gcp.New(), conformance.IsGCPWrite, cloud.Leftovers
	l.Account.Credentials = map[string][]byte{"key.json": cloud.Key(l.Account.Endpoint)}
	l.Account.Options = providers.Options{"requests-per-minute": "1000000"}
	return l
}

func atAzure(t *testing.T, options azuresim.Options) *lab {
	env := simtest.New(t)
	options.OperationDelay, options.HealthDelay = time.Second/4, time.Second
	cloud := azuresim.New(env.World, options)
	l := newLab(t, env, cloud, "westeurope")
	l.Provider, l.IsWrite, l.Leftovers = azure.New(), conformance.IsAzureWrite, cloud.Leftovers
	l.Account.Credentials = map[string][]byte{
		"tenant-id": []byte(azuresim.TenantID), "client-id": []byte(azuresim.ClientID),
		"client-secret": []byte(azuresim.ClientSecret),
	}
	l.Account.Options = providers.Options{
		"subscription": azuresim.Subscription, "resource-group": azuresim.ResourceGroup,
		"authority": l.Account.Endpoint,
	}
	return l
}

// misreading acts out a cloud that reads some requests in another way than its simulator does.
type misreading struct {
	// request matches the method, a space and the path.
	request, from *regexp.Regexp
	to            string
}

func (l *lab) misread(request, from, to string) *lab {
	l.Account.Transport = misreading{regexp.MustCompile(request), regexp.MustCompile(from), to}
	return l
}

func (m misreading) RoundTrip(r *http.Request) (*http.Response, error) {
	if m.request.MatchString(r.Method + " " + r.URL.Path) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return nil, err
		}
		body = m.from.ReplaceAll(body, []byte(m.to))
		r = r.Clone(r.Context())
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	}
	return http.DefaultTransport.RoundTrip(r)
}

func TestBeliefsOfGCPAzureAndClassicHoldInTheSimulators(t *testing.T) {
	t.Parallel()
	// The test of interrupts confirms the others.
	tests := map[string]func(*testing.T){}
	for _, job := range []string{
		"gcp/firewall-by-address", "gcp/none-healthy", "gcp/add-udp", "azure/two-balancers", "azure/put-keeps-members",
		"aws/classic-proxy-check",
	} {
		cloud, name, _ := strings.Cut(job, "/")
		tests[job] = func(t *testing.T) { clouds[cloud](t).want(name, conformance.Confirmed, "") }
	}
	each(t, tests)
}

func TestBeliefsOfGCPCanBeRefuted(t *testing.T) {
	t.Parallel()
	each(t, map[string]func(*testing.T){
		"the firewall does not apply": func(t *testing.T) {
			l := atGCP(t)
			l.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
				node := netip.AddrPortFrom(l.Nodes[0].InternalIPs[0], conformance.FrontPort)
				return l.env.Net.Dial(ctx, network, sim.Destination{AddrPort: node})
			}
			l.want("firewall-by-address", conformance.Refuted, "were answered")
		},
		"a rule of the user's comes first": func(t *testing.T) {
			l := atGCP(t)
			l.cloud.(*gcpsim.Cloud).Edit(func(s *gcpsim.State) {
				s.Firewalls = append(s.Firewalls, &gcpsim.Firewall{
					Meta: gcpsim.Meta{Name: "open"}, Network: s.Networks[0].SelfLink, Priority: new(100),
					SourceRanges: []string{"0.0.0.0/0"}, Allowed: []gcpsim.Traffic{{IPProtocol: "tcp"}},
				})
			})
			l.want("firewall-by-address", conformance.Failed, "has priority 100")
		},
		"the firewall is the user's": func(t *testing.T) {
			l := atGCP(t)
			l.Account.Options["manage-firewall-rules"] = "false"
			l.want("firewall-by-address", conformance.NotChecked, "manage-firewall-rules")
		},
		"unhealthy nodes get nothing": func(t *testing.T) {
			l := atGCP(t)
			l.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
				if len(l.cloud.Balancers()[0].Healthy) == 0 {
					return nil, syscall.ECONNREFUSED
				}
				return l.env.Net.DialBalancer(ctx, network, address)
			}
			l.want("none-healthy", conformance.Refuted, "0 of the 2 answered")
		},
		"a new description is ignored": func(t *testing.T) {
			atGCP(t).misread("PATCH .*/backendServices/", "second-install", "first-install").
				want("edit-description", conformance.Refuted, "did not store it")
		},
		"the protocol is refused": func(t *testing.T) {
			atGCP(t).misread("PATCH .*/backendServices/", "UNSPECIFIED", "UDP").
				want("add-udp", conformance.Refuted, "cannot update")
		},
	})
}

func TestBeliefsOfAzureAndClassicCanBeRefuted(t *testing.T) {
	t.Parallel()
	// leaveFirstPool takes the node out of the first balancer as soon as there is a second.
	leaveFirstPool := func(l *lab) *lab {
		leave := sync.OnceFunc(func() {
			l.cloud.(*azuresim.Cloud).Edit(func(s *azuresim.State) { s.LoadBalancers[0].Pools[0].Members = nil })
		})
		l.env.SetHooks(sim.Hooks{BeforeWrite: func(sim.Request) (commit sim.Verdict) {
			if len(l.cloud.Balancers()) == 2 {
				leave()
			}
			return commit
		}})
		return l
	}
	each(t, map[string]func(*testing.T){
		"a VM moves to the second pool": func(t *testing.T) {
			leaveFirstPool(clouds["azure"](t)).want("two-balancers", conformance.Refuted, "requests failed, the first")
		},
		"the second balancer is refused": func(t *testing.T) {
			clouds["azure"](t).misread("PUT .*/loadBalancers/", `"backendPort":30002`, `"backendPort":70000`).
				want("two-balancers", conformance.Refuted, "could not create")
		},
		"a quota says nothing": func(t *testing.T) {
			atAzure(t, azuresim.Options{Limits: azuresim.Limits{PublicIPs: 1}}).
				want("two-balancers", conformance.Failed, providers.ReasonQuotaExceeded)
		},
		"the second rule is accepted": func(t *testing.T) {
			leaveFirstPool(clouds["azure"](t)).want("shared-backend-port", conformance.Refuted, "accepted")
		},
		// The driver repeats the members, so this reading alone does it no harm.
		"omitted members are dropped": func(t *testing.T) {
			atAzure(t, azuresim.Options{DropOmittedMembers: true}).want("put-keeps-members", conformance.Confirmed, "")
		},
		"repeated members are dropped too": func(t *testing.T) {
			atAzure(t, azuresim.Options{DropOmittedMembers: true}).
				misread("PUT .*/loadBalancers/[^/]*$", `("loadBalancerBackendAddresses"):\[.*?\]`, "$1:[]").
				want("put-keeps-members", conformance.Refuted, "write the pool again")
		},
		"the check gets the PROXY header": func(t *testing.T) {
			l, passes := atAWS(t), true
			// The policy is set once to turn the header on, and once to turn it off.
			l.env.SetHooks(sim.Hooks{AfterWrite: func(r sim.Request) (reply sim.Verdict) {
				if r.Operation == "ClassicSetLoadBalancerPoliciesForBackendServer" {
					passes = !passes
					l.backends[0][l.Backends.Healthy].SetHealthy(passes)
				}
				return reply
			}})
			l.Watch = time.Minute
			l.want("classic-proxy-check", conformance.Refuted, "passed again without")
		},
	})
}
