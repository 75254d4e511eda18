package aws

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	awssim "github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/providers"
)

func TestClassicDefaults(t *testing.T) {
	w := newWorld(t)
	spec := w.classicWeb()
	out := w.serve(spec)
	lb := w.classic(spec)
	equal(t, "id, hostname and scheme", []string{out.ID, out.Hostname, lb.Scheme},
		[]string{spec.Owner.Name(""), lb.DNSName, "internet-facing"})
	equal(t, "price", out.MonthlyPrice, providers.Price{Cents: 1825, Currency: "USD"})
	equal(t, "check", lb.Check,
		awssim.ClassicCheck{Target: "TCP:30080", Interval: 10, Timeout: 5, Healthy: 2, Unhealthy: 6})
	equal(t, "addresses", len(out.Addresses), 3)
	for _, a := range out.Addresses {
		equal(t, "PROXY version", w.WaitReply("http://"+a.IP.String()+":80/", "a").Proxy, 0)
	}
	equal(t, "balancer's rules", w.rules(lb.Groups[0]), []string{"icmp 3-4 0.0.0.0/0", "tcp 80-80 0.0.0.0/0"})
	equal(t, "nodes' rules", w.rules(w.net.NodeGroup), []string{"tcp 30080-30080 " + lb.Groups[0]})
	w.removeAll(spec)
}

func TestClassicAttributesAndTags(t *testing.T) {
	w := newWorld(t)
	spec := w.classicWeb("internal=yes please", "additional-resource-tags=team=shop", "connection-idle-timeout=120",
		"cross-zone-load-balancing-enabled=false", "connection-draining-timeout=30", "access-log-enabled=true",
		"access-log-emit-interval=5", "access-log-s3-bucket-name=logs", "access-log-s3-bucket-prefix=web",
		"healthcheck-protocol=http", "healthcheck-path=/up", "healthcheck-interval=5", "healthcheck-timeout=3",
		"healthcheck-healthy-threshold=3", "healthcheck-unhealthy-threshold=4")
	out := w.serve(spec)
	lb := w.classic(spec)
	equal(t, "scheme and tag", []string{lb.Scheme, lb.Tags["team"]}, []string{"internal", "shop"})
	equal(t, "a private address", out.Addresses[0].IP.IsPrivate(), true)
	equal(t, "check", lb.Check,
		awssim.ClassicCheck{Target: "HTTP:30080/up", Interval: 5, Timeout: 3, Healthy: 3, Unhealthy: 4})
	want := awssim.ClassicAttributes{
		Draining: true, DrainTimeout: 30, IdleTimeout: 120, DesyncMitigation: "defensive",
		AccessLog: awssim.AccessLog{Enabled: true, Bucket: "logs", Prefix: "web", Interval: 5},
	}
	equal(t, "attributes", lb.Attributes, want)

	w.annotateClassic(spec, "internal=true", "connection-draining-enabled=false")
	w.settle(spec)
	want.CrossZone, want.Draining, want.IdleTimeout, want.AccessLog.Enabled = true, false, 60, false
	equal(t, "attributes", w.classic(spec).Attributes, want)
	equal(t, "tag", w.classic(spec).Tags["team"], "")
}

func TestClassicListeners(t *testing.T) {
	w := newWorld(t)
	spec := w.classicWeb()
	spec.Ports = append(spec.Ports, tcp(443, 30443))
	w.Backend(w.servers["a"], 30443)
	cert := func(domain string) string { return "ssl-cert=" + must(w.region.AddCertificate(domain))(t) }
	shop := cert("shop.example.com")
	for _, c := range []struct {
		set              []string
		domain, policy   string
		proxy            int
		forwardedHeaders bool
	}{
		{[]string{shop, "proxy-protocol=*"}, "shop.example.com", "ELBSecurityPolicy-2016-08", 1, false},
		{
			[]string{shop, "backend-protocol=http", "ssl-negotiation-policy=ELBSecurityPolicy-TLS-1-2-2017-01"},
			"shop.example.com", "ELBSecurityPolicy-TLS-1-2-2017-01", 0, true,
		},
		{[]string{cert("new.example.com"), "backend-protocol=http"}, "new.example.com", "Policy-2016-08", 0, true},
	} {
		w.annotateClassic(spec, append(c.set, "ssl-ports=443")...)
		out := w.serve(spec)
		for _, u := range []string{url(out, "http", 80), url(out, "https", 443)} {
			reply := w.WaitReply(u, "a")
			equal(t, u+": PROXY version", reply.Proxy, c.proxy)
			equal(t, u+": X-Forwarded-For", reply.Header.Get("X-Forwarded-For") != "", c.forwardedHeaders)
		}
		response, err := w.Client().Get(url(out, "https", 443))
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
		equal(t, "certificate", response.TLS.PeerCertificates[0].DNSNames, []string{c.domain})
		l := only(t, w.classic(spec).Listeners, func(l *awssim.ClassicListener) bool { return l.Port == 443 })
		equal(t, fmt.Sprint("the policy among ", l.Policies), strings.HasSuffix(l.Policies[0], c.policy), true)
	}
	w.annotateClassic(spec, shop, "backend-protocol=https")
	w.settle(spec)
	equal(t, "listeners", each(w.classic(spec).Listeners, func(l *awssim.ClassicListener) string {
		return l.Protocol + ">" + l.InstanceProtocol
	}), []string{"HTTPS>HTTPS", "HTTPS>HTTPS"})
	w.removeAll(spec)
}

func TestClassicHasThePROXYHeaderWheneverItServes(t *testing.T) {
	w := newWorld(t)
	spec := w.classicWeb("proxy-protocol=*")
	spec.Policy, spec.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyLocal, 32000
	w.Backend(w.servers["a"], 32000)
	w.SetHooks(sim.Hooks{AfterWrite: func(r sim.Request) sim.Verdict {
		for _, lb := range w.region.State().ClassicBalancers {
			for _, l := range lb.Listeners {
				if len(lb.Instances) > 0 && len(lb.BackendPolicies[l.InstancePort]) == 0 {
					t.Errorf("after %s, port %d has no header", r.Operation, l.Port)
				}
			}
		}
		return sim.Proceed
	}})
	const action = "elasticloadbalancing:SetLoadBalancerPoliciesForBackendServer"
	w.deny(action)
	w.refused(spec, providers.ReasonUnauthorized, action)
	w.deny()
	out := w.serve(spec)
	equal(t, "check", w.classic(spec).Check.Target, "HTTP:32000/healthz")

	spec.Ports[0].NodePort = 30081
	w.Backend(w.servers["a"], 30081)
	w.serve(spec)
	equal(t, "PROXY version", w.WaitReply(url(out, "http", 80), "a").Proxy, 1)
	equal(t, "nodePorts with a policy", len(w.classic(spec).BackendPolicies), 1)
}

func TestClassicKeepsAListenerThatAWSWouldNotReplace(t *testing.T) {
	w := newWorld(t)
	spec := w.classicWeb()
	out := w.serve(spec)
	cert := must(w.region.AddCertificate("shop.example.com"))(t)
	w.watchAdmission(out)
	w.annotateClassic(spec, "ssl-cert="+cert, "ssl-negotiation-policy=ELBSecurityPolicy-TLS13-1-2-2021-06")
	w.refused(spec, providers.ReasonCloudRejected, "TLS13")
	w.annotateClassic(spec, "ssl-cert="+cert+"0")
	spec.Targets = append(spec.Targets, w.node("b", zoneB, 30080))
	w.refused(spec, providers.ReasonCloudRejected, "CertificateNotFound")
	equal(t, "targets", w.targets(spec), []string{"a", "b"})

	w.SetHooks(sim.Hooks{})
	spec.Ports[0].NodePort = 30081
	w.refused(spec, providers.ReasonCloudRejected, "CertificateNotFound")
	equal(t, "listeners on the released nodePort", w.classic(spec).Listeners, nil)
}

func TestClassicAccess(t *testing.T) {
	w := newWorld(t)
	spec := w.classicWeb()
	spec.SourceRanges = ranges("192.0.2.0/24")
	out := w.serve(spec)
	admitted := func() []bool {
		w.settle(spec)
		return []bool{w.admits(out, "192.0.2.1", 80), w.admits(out, "198.51.100.1", 80)}
	}
	equal(t, "by the source ranges", admitted(), []bool{true, false})
	if _, err := w.Get(url(out, "http", 80)); err == nil {
		t.Error("a client on loopback got in")
	}
	partner := w.region.AddSecurityGroup(w.net.VPC, "partner", nil)
	w.region.AddRule(partner,
		awssim.Permission{Protocol: "tcp", FromPort: 80, ToPort: 80, CIDR: ranges("198.51.100.0/24")[0]})
	w.annotateClassic(spec, "extra-security-groups="+partner)
	equal(t, "with an extra group", admitted(), []bool{true, true})
	w.annotateClassic(spec, "security-groups="+partner)
	equal(t, "with only that group", admitted(), []bool{false, true})
	w.annotateClassic(spec)
	spec.SourceRanges = ranges("127.0.0.0/8")
	equal(t, "by other ranges", admitted(), []bool{false, false})
	w.WaitReply(url(out, "http", 80), "a")

	spec.Internal = true
	closed := w.refused(spec, providers.ReasonUnsupportedSetting, "cannot make it internal")
	equal(t, "closed, with addresses and targets", []any{closed.Closed, len(closed.Addresses), len(w.targets(spec))},
		[]any{true, 0, 0})
	w.removeAll(spec)
	w.securityGroup(partner)
}

func TestClassicSubnets(t *testing.T) {
	w := newWorld(t)
	spec := w.classicWeb("subnets=" + w.net.Public[zoneA])
	w.serve(spec)
	spec.Targets = append(spec.Targets, w.node("b", zoneB, 30080))
	w.warned(w.settle(spec), "b", "no subnet in "+zoneB)
	w.annotateClassic(spec)
	equal(t, "addresses with the new zone", len(w.serve(spec).Addresses), 2)
	equal(t, "targets", w.targets(spec), []string{"a", "b"})

	w.annotateClassic(spec, "subnets="+w.net.Public[zoneC]+","+w.net.Public[zoneB])
	w.settle(spec)
	equal(t, "subnets", w.classic(spec).Subnets, []string{w.net.Public[zoneB], w.net.Public[zoneC]})
}

func TestClassicSkipsAndDropsDeadInstances(t *testing.T) {
	w := newWorld(t)
	spec := w.classicWeb()
	spec.Targets = append(spec.Targets, w.node("b", zoneB, 30080))
	w.serve(spec)
	c := w.node("c", zoneB, 30080)
	w.settle(service("lists-instances", c))
	w.cloud.RemoveServer("b")
	w.cloud.RemoveServer("c")
	spec.Targets = append(spec.Targets[:1], c, w.node("d", zoneB, 30080))
	w.warned(w.serve(spec), "skipped c")
	equal(t, "targets", w.targets(spec), []string{"a", "d"})
}

func TestEachKindReplacesTheOther(t *testing.T) {
	w := newWorld(t)
	crowd(w.region)
	old := w.web()
	w.serve(old)
	for _, kind := range []string{"classic", "nlb"} {
		next := service("web", old.Targets...)
		next.Owner.Generation = old.Owner.Generation + 1
		w.annotate(next, "type="+kind)
		w.watchAdmission(w.serve(next))
		w.restart()
		w.settle(&providers.Spec{Owner: old.Owner, ID: old.ID, Mode: providers.Close})
		equal(t, "the closed one's targets", w.targets(old), nil)
		w.remove(providers.Spec{Owner: old.Owner, ID: old.ID})
		w.SetHooks(sim.Hooks{})
		equal(t, "balancers", each(w.cloud.Balancers(), func(b sim.Balancer) string { return b.ID }), []string{next.ID})
		w.wantOneRule()
		old = next
	}
	w.removeAll(old)
}

// The type can be edited until the balancer's id is stored, and differ in a Service that takes a preserved one back.
func TestAnOwnerNeverGetsBothKinds(t *testing.T) {
	w := newWorld(t)
	node := w.node("a", zoneA, 30080)
	for _, kinds := range [][2]string{{"nlb", "classic"}, {"classic", "nlb"}} {
		spec, edited := service("web", node), service("web", node)
		w.annotate(spec, "type="+kinds[0])
		w.annotate(edited, "type="+kinds[1])
		w.settle(spec)
		w.restart()
		w.ResetRequests()
		equal(t, "id", w.refused(edited, providers.ReasonCreateOnly, "already has").ID, "")
		w.noWrites()
		// A preserved one is never replaced.
		w.settle(&providers.Spec{Owner: spec.Owner, ID: spec.ID, Mode: providers.Preserve})
		w.restart()
		equal(t, "id", w.refused(edited, providers.ReasonUnsupportedSetting, "already has").ID, "")
		w.removeAll(edited)
	}
}

func TestALateNLBKeepsAClassicFromBeingCreated(t *testing.T) {
	w := newWorld(t)
	spec := w.web()
	commit := w.Inject(sim.Fault{Kind: sim.LateCommit, Operation: "CreateLoadBalancer", Count: 1})
	_, _ = w.once(spec)
	w.annotateClassic(spec)
	_, err := w.once(spec)
	equal(t, "error", fmt.Sprint(err), "waiting to see what an earlier request has created")
	commit()
	w.refused(spec, providers.ReasonCreateOnly, "already has the network balancer")
	w.removeAll(spec)
}

func TestNLBsPayLittleForClassic(t *testing.T) {
	w := newWorld(t)
	added := func(action string) bool {
		return slices.ContainsFunc([]string{"Instance", "AccountLimits", "Polic", "LoadBalancerListener", "HealthCheck",
			"ToSubnets", "FromSubnets", "ToLoadBalancer"}, func(s string) bool {
			return strings.HasPrefix(action, "elasticloadbalancing:") && strings.Contains(action, s)
		})
	}
	w.deny(slices.DeleteFunc(slices.Clone(policyActions()), func(action string) bool { return !added(action) })...)
	w.region.AddClassic("theirs", nil)
	spec := w.web()
	w.serve(spec)
	w.ResetRequests()
	equal(t, "listed", len(must(w.driver.List(t.Context(), query(ireland)))(t)), 1)
	w.settle(spec)
	equal(t, "requests for Classic", slices.DeleteFunc(w.operations(),
		func(op string) bool { return !strings.HasPrefix(op, "Classic") }), []string{"ClassicDescribeLoadBalancers"})

	q := query(ireland)
	q.Quotas = true
	equal(t, "quotas without the permission", must(w.driver.Check(t.Context(), q))(t).Quotas, nil)
	w.removeAll(spec)
	w.deny()
	equal(t, "quotas", must(w.driver.Check(t.Context(), q))(t).Quotas,
		[]providers.Quota{{Name: "Classic Load Balancers", Region: ireland, Used: 1, Limit: 20}})
}

func TestManyClassicsAtOnceAreNotThrottled(t *testing.T) {
	n := int32(9) // One more than the budget for creates holds. Each further one takes 5 s.
	if os.Getenv("SPANLB_FULL") != "" {
		n = 50
	}
	w := newRateLimitedWorld(t)
	limits := awssim.DefaultLimits()
	limits.ClassicBalancers = int(n)
	w.cloud.SetLimits(limits)
	node := w.node("a", zoneA)
	var specs []*providers.Spec
	for i := range n {
		specs = append(specs, service(fmt.Sprint("web-", i), node))
		specs[i].Ports[0].NodePort += i
		w.annotateClassic(specs[i])
	}
	settleAll := func() {
		var wg sync.WaitGroup
		for _, spec := range specs {
			wg.Go(func() { w.settleWithinBudget(spec) })
		}
		wg.Wait()
	}
	settleAll()
	settleAll() // The first ones move into the backend group, which came after them.
	equal(t, "balancers", len(w.cloud.Balancers()), int(n))
	t.Logf("%d requests", len(w.Requests()))
	for _, r := range w.Requests() {
		// A read by name fails while there is no balancer. settleWithinBudget would have seen it throttled.
		if r.Status != http.StatusOK && !strings.HasSuffix(r.Operation, "DescribeLoadBalancers") {
			t.Errorf("%s answered %d", r.Operation, r.Status)
		}
	}
	w.cloud.SetLimits(limits) // A new process begins with a full budget.
	w.restart()
	w.ResetRequests()
	settleAll()
	w.noWrites()
	t.Logf("%d requests after a restart", len(w.Requests()))
}
