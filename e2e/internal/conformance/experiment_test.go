package conformance_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/e2e/internal/conformance"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	awssim "github.com/spanlb/spanlb/e2e/internal/sim/aws"
	azuresim "github.com/spanlb/spanlb/e2e/internal/sim/azure"
	hetznersim "github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	linodesim "github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/aws"
	"github.com/spanlb/spanlb/providers/hetzner"
	"github.com/spanlb/spanlb/providers/linode"
)

// lab is a simulated account with backends.
type lab struct {
	conformance.Live
	t     *testing.T
	env   *simtest.Env
	cloud sim.Cloud
	// backends are each node's, by port.
	backends [2]map[int32]*simtest.Backend
}

func newLab(t *testing.T, env *simtest.Env, cloud sim.Cloud, region string) *lab {
	l := &lab{t: t, env: env, cloud: cloud}
	l.Live = conformance.Live{
		Harness: conformance.Harness{
			Region: region, Patience: time.Minute, MaxWait: 50 * time.Millisecond,
			Account: providers.Account{Endpoint: env.Start(cloud)},
		},
		Cluster: conformance.NewClusterID(), Watch: 300 * time.Millisecond, Dial: env.Net.DialBalancer,
	}
	b := &l.Backends
	b.Old.NodePort, b.New.NodePort, b.Healthy, b.Partial = 30001, 30002, 30003, 30004
	if cloud.Provider() == "gcp" {
		b.Old.NodePort = conformance.FrontPort
		l.Announce = func(context.Context, netip.Addr) error { return nil }
	}
	for i := range 2 {
		server := env.AddServer(cloud, fmt.Sprint("node-", i), region)
		l.Nodes = append(l.Nodes, conformance.NodeOf(server))
		l.backends[i] = map[int32]*simtest.Backend{b.Healthy: env.Backend(server, int(b.Healthy))}
		for _, set := range []*conformance.NodePortBackends{&b.New, &b.Old} {
			l.backends[i][set.NodePort] = env.Backend(server, int(set.NodePort))
			set.Names[i] = fmt.Sprintf(`%s","Port":%d`, server.Name, set.NodePort)
		}
		if i == 0 {
			env.Backend(server, int(b.Partial))
		}
	}
	return l
}

func atHetzner(t *testing.T, options hetznersim.Options) *lab {
	env := simtest.New(t)
	l := newLab(t, env, hetznersim.New(env.World, options), "nbg1")
	l.Provider, l.Account.Credentials = hetzner.New(), map[string][]byte{"token": []byte(hetznersim.Token)}
	l.Account.Endpoint += "/v1"
	return l
}

func atLinode(t *testing.T, options linodesim.Options) *lab {
	env := simtest.New(t)
	cloud := linodesim.New(env.World, options)
	l := newLab(t, env, cloud, "us-east")
	l.Provider, l.Account.Credentials = linode.New(), map[string][]byte{"token": []byte(linodesim.Token)}
	_, subnet := cloud.AddVPC(l.Region, "main", "nodes", "10.100.0.0/16")
	for _, n := range l.Nodes {
		cloud.JoinSubnet(n.Name, subnet)
	}
	l.Account.Regions = map[string]providers.RegionSettings{
		l.Region: {Network: "main", Options: providers.Options{"backend-drain-time": "0s"}},
	}
	return l
}

func atAWS(t *testing.T) *lab {
	env := simtest.New(t)
	delays, limits := awssim.DefaultDelays(), awssim.DefaultLimits()
	delays.Provision, delays.InterfaceDelete, limits.Rates = 5*time.Second, 2*time.Second, nil
	delays.ClassicProvision = delays.Provision
	cloud := awssim.New(env.World, awssim.Options{Delays: &delays, Limits: &limits})
	l := newLab(t, env, cloud, "eu-west-1")
	l.Provider, l.Leftovers, l.PolicyOnly = aws.New(), cloud.Leftovers, true
	names, err := net.ListenPacket("udp", "127.0.0.1:0")
	must.OK(t, err)
	t.Cleanup(func() { _ = names.Close() })
	go func() { _ = dns.ActivateAndServe(nil, names, cloud) }() // ends at Close
	l.Account.Options = providers.Options{"request-rate-factor": "1000", "dns-server": names.LocalAddr().String()}
	l.Account.Credentials = map[string][]byte{
		"access-key-id": []byte(awssim.AccessKeyID), "secret-access-key": []byte(awssim.SecretAccessKey),
	}
	l.IsWrite = func(_ *http.Request, body []byte) bool { return !strings.Contains(string(body), "Action=Describe") }
	l.Certificate, err = cloud.Region(l.Region).AddCertificate("example.com")
	must.OK(t, err)
	return l
}

var clouds = map[string]func(*testing.T) *lab{
	"hetzner": func(t *testing.T) *lab { return atHetzner(t, hetznersim.Options{}) },
	"linode":  func(t *testing.T) *lab { return atLinode(t, linodesim.Options{}) },
	"aws":     atAWS,
	"gcp":     atGCP,
	"azure":   func(t *testing.T) *lab { return atAzure(t, azuresim.Options{}) },
}

func (l *lab) run(ctx context.Context, name string) conformance.Finding {
	all := l.Experiments()
	return l.Run(ctx, all[slices.IndexFunc(all, func(e conformance.Experiment) bool { return e.Name == name })])
}

func (l *lab) wantClean(found conformance.Finding) {
	l.t.Helper()
	if left := l.cloud.Balancers(); len(left)+len(found.Left) > 0 || l.Leftovers != nil && len(l.Leftovers()) > 0 {
		l.t.Errorf("left behind: %v, and reported: %q", left, found.Left)
	}
}

func (l *lab) want(name string, verdict conformance.Verdict, evidence string) {
	l.t.Helper()
	found := l.run(l.t.Context(), name)
	if found.Verdict != verdict || !strings.Contains(found.Evidence, evidence) {
		l.t.Errorf("%s is %s (%s), want %s (%s)", name, found.Verdict, found.Evidence, verdict, evidence)
	}
	l.wantClean(found)
}

// each runs subtests at once, whatever -parallel says, since they mostly wait.
func each(t *testing.T, tests map[string]func(*testing.T)) {
	var wg sync.WaitGroup
	for name, test := range tests {
		wg.Go(func() { t.Run(name, test) })
	}
	wg.Wait()
}

func TestTrafficBeliefsHoldInTheSimulators(t *testing.T) {
	t.Parallel()
	tests := map[string]func(*testing.T){}
	for cloud, start := range clouds {
		for _, name := range []string{
			conformance.MainJob, "edit-keeps-connections", "edit-keeps-serving", "unchecked-target", "rejected-backend",
		} {
			verdict, evidence := conformance.Confirmed, "requests"
			if cloud == "gcp" && name != conformance.MainJob && name != "unchecked-target" {
				verdict, evidence = conformance.NotChecked, ""
			}
			tests[cloud+"/"+name] = func(t *testing.T) { start(t).want(name, verdict, evidence) }
		}
	}
	each(t, tests)
}

func TestAPIBeliefsUnderBothReadings(t *testing.T) {
	t.Parallel()
	tests := map[string]func(*testing.T){}
	for other, verdict := range map[bool]conformance.Verdict{false: conformance.Confirmed, true: conformance.Refuted} {
		for _, name := range []string{"config-needs-node", "udp-health"} {
			tests[name+" "+string(verdict)] = func(t *testing.T) {
				atLinode(t, linodesim.Options{AllowEmptyConfigs: other, NoUDPHealth: other}).want(name, verdict, "")
			}
		}
		tests["mixed-tags "+string(verdict)] = func(t *testing.T) {
			l := atAWS(t)
			l.cloud.(*awssim.Cloud).SetGuesses(awssim.Guesses{TagsOfOneKind: other})
			l.want("mixed-tags", verdict, "")
		}
	}
	each(t, tests)
}

// onEdit calls f when an existing balancer is first written to.
func (l *lab) onEdit(f func()) {
	f = sync.OnceFunc(f)
	l.env.SetHooks(sim.Hooks{BeforeWrite: func(sim.Request) (commit sim.Verdict) {
		if len(l.cloud.Balancers()) > 0 {
			f()
		}
		return commit
	}})
}

func TestVerdictsFollowWhatIsSeen(t *testing.T) {
	t.Parallel()
	cut := func(name string) func(*testing.T) {
		return func(t *testing.T) {
			l := clouds["hetzner"](t)
			edited, edit := context.WithCancel(t.Context())
			l.onEdit(edit)
			l.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
				conn, err := l.env.Net.DialBalancer(ctx, network, address)
				if err == nil && edited.Err() == nil {
					context.AfterFunc(edited, func() { _ = conn.Close() })
				}
				return conn, err
			}
			l.want(name, conformance.Refuted, "closed")
		}
	}
	each(t, map[string]func(*testing.T){
		"an edit cuts connections":   cut("edit-keeps-connections"),
		"a removal cuts connections": cut("rejected-backend"),
		"an edit refuses a connection": func(t *testing.T) {
			l := clouds["hetzner"](t)
			refused := make(chan struct{})
			l.onEdit(func() { refused <- struct{}{} })
			l.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
				select {
				case <-refused:
					return nil, syscall.ECONNREFUSED
				default:
					return l.env.Net.DialBalancer(ctx, network, address)
				}
			}
			l.want("edit-keeps-serving", conformance.Refuted, "refused")
		},
		"connections end with no edit": func(t *testing.T) {
			l := clouds["hetzner"](t)
			l.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
				conn, err := l.env.Net.DialBalancer(ctx, network, address)
				return &oneRequest{Conn: conn}, err
			}
			l.Watch = 3 * time.Second
			l.want("edit-keeps-connections", conformance.Failed, "even before the change")
		},
		"the unchecked target could never have answered": func(t *testing.T) {
			l := clouds["hetzner"](t)
			l.backends[1][l.Backends.Healthy].SetHealthy(false)
			l.Patience = 5 * time.Second
			l.want("unchecked-target", conformance.Failed, "1 of 2 targets are healthy")
		},
		"an unchecked target is used": func(t *testing.T) {
			atHetzner(t, hetznersim.Options{UseUnknown: true}).want("unchecked-target", conformance.Refuted, "answered")
		},
		"the token is wrong": func(t *testing.T) {
			l := clouds["hetzner"](t)
			l.Account.Credentials["token"] = []byte("not-the-token")
			l.want(conformance.MainJob, conformance.Failed, providers.ReasonUnauthorized)
		},
		"UDP without a VPC": func(t *testing.T) {
			l := clouds["linode"](t)
			l.Account.Regions = nil
			l.want("udp-health", conformance.NotChecked, "give the region a network")
		},
		"the policy is enough": func(t *testing.T) {
			clouds["aws"](t).want("iam-policy", conformance.Confirmed, "your word")
		},
		"the credentials may have more than the policy": func(t *testing.T) {
			l := clouds["aws"](t)
			l.PolicyOnly = false
			l.want("iam-policy", conformance.NotChecked, "--aws-policy-only")
		},
		"the policy lacks an action": func(t *testing.T) {
			l := clouds["aws"](t)
			l.cloud.(*awssim.Cloud).AddKey(awssim.Key{
				ID: awssim.AccessKeyID, Secret: awssim.SecretAccessKey, Allow: []string{"ec2:DescribeInstances"},
			})
			l.want("iam-policy", conformance.Refuted, "Describe")
		},
	})
}

// oneRequest is a connection that is not kept alive.
type oneRequest struct {
	net.Conn
	used bool
}

func (c *oneRequest) Write(request []byte) (int, error) {
	if c.used {
		return 0, syscall.EPIPE
	}
	c.used = true
	return c.Conn.Write(request)
}

// The interrupt comes while a write is on its way, and the cloud is slow to carry that write out.
func TestAnInterruptAtAnyWriteLeavesNothing(t *testing.T) {
	t.Parallel()
	tests := map[string]func(*testing.T){}
	// The last two are the experiments that have a second balancer, or a second owner.
	for _, job := range []string{
		"hetzner/main-job", "linode/main-job", "aws/main-job", "aws/classic-main-job", "gcp/main-job", "azure/main-job",
		"azure/shared-backend-port", "gcp/edit-description",
	} {
		cloud, name, _ := strings.Cut(job, "/")
		start := clouds[cloud]
		tests[job] = func(t *testing.T) {
			whole := start(t)
			whole.want(name, conformance.Confirmed, "")
			moments := map[string]func(*testing.T){}
			for n := range whole.env.Writes() {
				moments[fmt.Sprint("write ", n+1)] = func(t *testing.T) { start(t).interruptAt(name, int32(n+1)) }
			}
			each(t, moments)
		}
	}
	each(t, tests)
}

func (l *lab) interruptAt(name string, n int32) {
	ctx, interrupt := context.WithCancel(l.t.Context())
	defer interrupt()
	var writes atomic.Int32
	var held sync.Mutex
	ended := make(chan struct{})
	l.env.SetHooks(sim.Hooks{BeforeWrite: func(sim.Request) (commit sim.Verdict) {
		if writes.Add(1) == n {
			held.Lock()
			defer held.Unlock()
			interrupt()
			select {
			case <-ended:
				l.t.Error("the run ended while the write was on its way")
			case <-time.After(time.Second):
			}
		}
		return commit
	}})
	found := l.run(ctx, name)
	close(ended)
	held.Lock()
	defer held.Unlock()
	// The last writes are those of the clean-up, which follows the verdict.
	if l.wantClean(found); n == 1 && found.Verdict != conformance.NotChecked {
		l.t.Errorf("interrupted at once, the experiment is %s", found.Verdict)
	}
}
