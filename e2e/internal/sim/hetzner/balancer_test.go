package hetzner_test

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

func (f *fixture) waitHealth(lb *hcloud.LoadBalancer, want ...string) {
	f.t.Helper()
	simtest.Becomes(f.t, func() (got []string) {
		for _, target := range f.get(lb).Targets {
			got = append(got, string(target.HealthStatus[0].Status))
		}
		return got
	}, want)
}

func TestBalancerFromCreateToDelete(t *testing.T) {
	f := start(t, hetzner.Options{})
	ctx, api := t.Context(), &f.api.LoadBalancer
	a, backendA := f.node("a")
	b, _ := f.node("b")
	opts := basic("web")
	opts.Labels = map[string]string{"team": "shop"}
	lb := f.create(opts, a)
	url := urlOf("http", lb.PublicNet.IPv4.IP, 80)
	f.WaitReply(url, "a")
	f.WaitReply(urlOf("http", lb.PublicNet.IPv6.IP, 80), "a")

	f.wait(api.AddServerTarget(ctx, lb, hcloud.LoadBalancerAddServerTargetOpts{Server: f.server(b)}))
	backendA.SetHealthy(false)
	f.waitHealth(lb, "unhealthy", "healthy")
	want := []sim.Balancer{{
		Provider: "hetzner", Region: "nbg1", ID: itoa(lb.ID), Name: "web", Tags: opts.Labels,
		Addresses: []string{lb.PublicNet.IPv4.IP.String(), lb.PublicNet.IPv6.IP.String()},
		Targets:   []string{"a", "b"}, Healthy: []string{"b"},
		Ports: []sim.Port{{Protocol: "tcp", Port: 80, TargetPort: 30080}},
	}}
	if diff := cmp.Diff(want, f.cloud.Balancers()); diff != "" {
		t.Error(diff)
	}

	f.wait(api.RemoveServerTarget(ctx, lb, f.server(a)))
	f.wait(api.ChangeType(ctx, lb,
		hcloud.LoadBalancerChangeTypeOpts{LoadBalancerType: &hcloud.LoadBalancerType{ID: 2}}))
	f.wait(api.ChangeAlgorithm(ctx, lb, hcloud.LoadBalancerChangeAlgorithmOpts{Type: "least_connections"}))
	f.wait(api.ChangeDNSPtr(ctx, lb, lb.PublicNet.IPv6.IP.String(), new("web.example.com")))
	f.check(errorOf(api.Update(ctx, lb,
		hcloud.LoadBalancerUpdateOpts{Name: "shop", Labels: map[string]string{"a": "b"}})))
	got := f.get(lb)
	summary := fmt.Sprintln(got.Name, got.Labels, len(got.Targets), got.LoadBalancerType.MaxTargets, got.Algorithm.Type,
		got.PublicNet.IPv6.DNSPtr)
	if summary != "shop map[a:b] 1 75 least_connections web.example.com\n" {
		t.Errorf("after the changes: %s", summary)
	}
	f.WaitReply(url, "b")

	f.wait(api.ChangeProtection(ctx, lb, hcloud.LoadBalancerChangeProtectionOpts{Delete: new(true)}))
	f.wantCode(errorOf(api.DeleteWithResult(ctx, lb)), "protected")
	f.wait(api.ChangeProtection(ctx, lb, hcloud.LoadBalancerChangeProtectionOpts{Delete: new(false)}))
	f.delete(lb)
	if _, err := f.Get(url); err == nil || f.get(lb) != nil {
		t.Error("the deleted balancer still exists or answers")
	}
}

func TestUpdateServiceKeepsWhatItOmits(t *testing.T) {
	f := start(t, hetzner.Options{})
	a, _ := f.node("a")
	healthPort := f.Backend(a, 32000)
	lb := f.create(basic("web"), a)
	f.wait(f.api.LoadBalancer.UpdateService(t.Context(), lb, 80, hcloud.LoadBalancerUpdateServiceOpts{
		Proxyprotocol: new(true),
		HealthCheck: &hcloud.LoadBalancerUpdateServiceOptsHealthCheck{
			Protocol: "http", Port: new(32000),
			HTTP: &hcloud.LoadBalancerUpdateServiceOptsHealthCheckHTTP{Path: new("/healthz")},
		},
	}))
	want := hetzner.TCPService(80, 30080)
	want.ProxyProtocol, want.HealthCheck.Protocol, want.HealthCheck.Port = true, "http", 32000
	want.HealthCheck.HTTP = hetzner.CheckHTTP{Path: "/healthz", StatusCodes: []string{"2??", "3??"}}
	if diff := cmp.Diff([]hetzner.Service{want}, f.cloud.LoadBalancers()[0].Services); diff != "" {
		t.Error(diff)
	}
	if reply := f.WaitReply(urlOf("http", lb.PublicNet.IPv4.IP, 80), "a"); reply.Proxy != 2 || reply.Port != 30080 {
		t.Errorf("got %+v, want PROXY v2 on port 30080", reply)
	}
	healthPort.SetStatus(http.StatusServiceUnavailable)
	f.waitHealth(lb, "unhealthy")

	f.wait(f.api.LoadBalancer.DeleteService(t.Context(), lb, 80))
	if services := f.get(lb).Services; len(services) != 0 {
		t.Errorf("services left: %v", services)
	}
}

func TestHTTPSWithManagedCertificate(t *testing.T) {
	f := start(t, hetzner.Options{})
	ctx := t.Context()
	a, _ := f.node("a")
	lift := f.Inject(sim.Fault{Kind: sim.ActionFails})
	made, _, err := f.api.Certificate.CreateCertificate(ctx,
		hcloud.CertificateCreateOpts{Name: "web", Type: "managed", DomainNames: []string{"example.com"}})
	f.check(err)
	if f.api.Action.WaitFor(ctx, made.Action) == nil || f.cloud.Certificates()[0].Issuance != "failed" {
		t.Fatal("issuance did not fail")
	}
	lift()

	opts := basic("web")
	opts.Services = []hcloud.LoadBalancerCreateOptsService{{
		Protocol: "https", DestinationPort: new(30080),
		HTTP: &hcloud.LoadBalancerCreateOptsServiceHTTP{
			Certificates: []*hcloud.Certificate{made.Certificate}, RedirectHTTP: new(true),
		},
	}}
	lb := f.create(opts, a)
	f.wait(f.api.Certificate.RetryIssuance(ctx, made.Certificate))
	reply := f.WaitReply(urlOf("https", lb.PublicNet.IPv4.IP, 443), "a")
	if reply.Header.Get("X-Forwarded-Proto") != "https" {
		t.Errorf("headers: %v", reply.Header)
	}
	resp, err := f.Client().Get(urlOf("http", lb.PublicNet.IPv4.IP, 80))
	f.check(err)
	f.check(resp.Body.Close())
	if want := "https://" + lb.PublicNet.IPv4.IP.String() + "/"; resp.Header.Get("Location") != want {
		t.Errorf("port 80 answered %s %v, want a redirect to %s", resp.Status, resp.Header, want)
	}

	_, err = f.api.Certificate.Delete(ctx, made.Certificate)
	f.wantCode(err, "resource_in_use")
	f.delete(lb)
	_, err = f.api.Certificate.Delete(ctx, made.Certificate)
	f.check(err)
}

func TestUploadedCertificate(t *testing.T) {
	f := start(t, hetzner.Options{})
	signed, err := sim.SelfSigned("example.com")
	f.check(err)
	opts := hcloud.CertificateCreateOpts{
		Name: "web", Certificate: string(signed.CertPEM), PrivateKey: string(signed.KeyPEM),
	}
	f.check(errorOf(f.api.Certificate.Create(t.Context(), opts)))
	f.wantCode(errorOf(f.api.Certificate.Create(t.Context(), opts)), "uniqueness_error")
	got, _, err := f.api.Certificate.GetByName(t.Context(), "web")
	f.check(err)
	if got.Certificate != opts.Certificate || !slices.Equal(got.DomainNames, []string{"example.com"}) {
		t.Errorf("read back %+v", got)
	}
}

func TestPrivateNetwork(t *testing.T) {
	f := start(t, hetzner.Options{})
	ctx, api := t.Context(), &f.api.LoadBalancer
	f.cloud.AddNetwork("cluster", "10.0.0.0/16")
	a, _ := f.node("a")
	network, _, err := f.api.Network.Get(ctx, "cluster")
	f.check(err)
	lb := f.create(basic("web"), a)

	attach := hcloud.LoadBalancerAttachToNetworkOpts{Network: network, IP: a.PrivateIPv4.AsSlice()}
	f.wantCode(errorOf(api.AttachToNetwork(ctx, lb, attach)), "ip_not_available")
	attach.IP = net.IPv4(10, 0, 9, 9)
	f.wait(api.AttachToNetwork(ctx, lb, attach))
	f.wantCode(errorOf(api.AttachToNetwork(ctx, lb, attach)), "load_balancer_already_attached")
	f.wantCode(errorOf(api.DisablePublicInterface(ctx, lb)), "targets_without_use_private_ip")
	f.wait(api.RemoveServerTarget(ctx, lb, f.server(a)))
	f.wait(api.DisablePublicInterface(ctx, lb))
	target := hcloud.LoadBalancerAddServerTargetOpts{Server: f.server(a)}
	f.wantCode(errorOf(api.AddServerTarget(ctx, lb, target)), "load_balancer_public_interface_disabled")
	target.UsePrivateIP = new(true)
	f.wait(api.AddServerTarget(ctx, lb, target))

	f.WaitReply("http://10.0.9.9:80/", "a")
	if _, err := f.Get(urlOf("http", f.get(lb).PublicNet.IPv4.IP, 80)); err == nil {
		t.Error("an internal balancer answers on its public address")
	}
	f.wait(api.EnablePublicInterface(ctx, lb))
	f.WaitReply(urlOf("http", lb.PublicNet.IPv4.IP, 80), "a")
	f.wait(api.DetachFromNetwork(ctx, lb, hcloud.LoadBalancerDetachFromNetworkOpts{Network: network}))
	if got := f.get(lb); len(got.Targets)+len(got.PrivateNet) != 0 {
		t.Errorf("after detaching: targets %v, networks %v", got.Targets, got.PrivateNet)
	}
}

func TestTargetsFollowServers(t *testing.T) {
	f := start(t, hetzner.Options{})
	ctx, api := t.Context(), &f.api.LoadBalancer
	plain, _ := f.node("plain")
	robot := f.NewServer("hetzner", "robot", "fsn1")
	robot.ProviderID = "hrobot://7"
	f.check(f.cloud.AddServer(robot))
	f.Backend(robot, 30080)
	lb := f.create(basic("web"), plain)
	f.wait(api.AddIPTarget(ctx, lb, hcloud.LoadBalancerAddIPTargetOpts{IP: robot.PublicIPv4.AsSlice()}))
	f.wait(api.AddLabelSelectorTarget(ctx, lb, hcloud.LoadBalancerAddLabelSelectorTargetOpts{Selector: "pool=web"}))

	labelled, _ := f.node("labelled")
	labelled.Labels = map[string]string{"pool": "web"}
	f.check(f.cloud.AddServer(labelled))
	for _, name := range []string{"plain", "robot", "labelled"} {
		f.WaitReply(urlOf("http", lb.PublicNet.IPv4.IP, 80), name)
	}
	if nested := f.get(lb).Targets[2].Targets; len(nested) != 1 || nested[0].Server.Server.ID != f.server(labelled).ID {
		t.Errorf("the selector's targets are %v", nested)
	}
	servers, err := f.api.Server.All(ctx)
	f.check(err)
	if len(servers) != 2 || servers[0].PublicNet.IPv4.IP.String() != plain.PublicIPv4.String() ||
		len(servers[0].LoadBalancers) != 1 {
		t.Errorf("cloud servers: %+v", servers)
	}

	gone := f.server(plain)
	f.cloud.RemoveServer("plain")
	f.wantCode(errorOf(api.RemoveServerTarget(ctx, lb, gone)), "invalid_input")
	if got := f.cloud.Balancers()[0].Targets; !slices.Equal(got, []string{"labelled", "robot"}) {
		t.Errorf("targets are %v", got)
	}
}

func TestPrimaryIPs(t *testing.T) {
	f := start(t, hetzner.Options{})
	ctx := t.Context()
	add := func(name, location string, family sim.Family) hetzner.PrimaryIP {
		ip, err := f.cloud.AddPrimaryIP(name, location, family)
		f.check(err)
		return ip
	}
	with := func(name string, v4, v6 hetzner.PrimaryIP) hcloud.LoadBalancerCreateOpts {
		opts := basic(name)
		opts.PublicNet = &hcloud.LoadBalancerCreateOptsPublicNet{
			IPv4: &hcloud.PrimaryIP{ID: v4.ID}, IPv6: &hcloud.PrimaryIP{ID: v6.ID},
		}
		return opts
	}
	v4, v6, far := add("v4", "nbg1", sim.IPv4), add("v6", "nbg1", sim.IPv6), add("far", "hel1", sim.IPv4)
	f.wantCode(errorOf(f.api.LoadBalancer.Create(ctx, with("x", v6, v4))), "primary_ip_version_mismatch")
	f.wantCode(errorOf(f.api.LoadBalancer.Create(ctx, with("x", far, v6))), "primary_ip_location_mismatch")
	f.cloud.ChangePrimaryIP(v6.ID, func(ip *hetzner.PrimaryIP) { ip.Blocked = true })
	f.wantCode(errorOf(f.api.LoadBalancer.Create(ctx, with("x", v4, v6))), "primary_ip_blocked")
	f.cloud.ChangePrimaryIP(v6.ID, func(ip *hetzner.PrimaryIP) { ip.Blocked, ip.AutoDelete = false, true })

	lb := f.create(with("web", v4, v6))
	f.wantCode(errorOf(f.api.LoadBalancer.Create(ctx, with("x", v4, v6))), "primary_ip_assigned")
	listed, _, err := f.api.PrimaryIP.GetByIP(ctx, v6.String())
	f.check(err)
	if lb.PublicNet.IPv4.IP.String() != v4.Addr.String() || !listed.Network.Contains(lb.PublicNet.IPv6.IP) ||
		listed.AssigneeID != lb.ID {
		t.Errorf("balancer has %+v, Primary IP is %+v", lb.PublicNet, listed)
	}
	f.delete(lb)
	sameAddr := cmp.Comparer(func(a, b netip.Addr) bool { return a == b })
	if diff := cmp.Diff([]hetzner.PrimaryIP{v4, far}, f.cloud.PrimaryIPs(), sameAddr); diff != "" {
		t.Errorf("want v4 free again and v6 deleted: %s", diff)
	}
}

func TestImplicitPrimaryIPsComeAndGo(t *testing.T) {
	f := start(t, hetzner.Options{ImplicitPrimaryIPs: true})
	lb := f.create(basic("web"))
	if ips := f.cloud.PrimaryIPs(); len(ips) != 2 || ips[0].Assignee != lb.ID {
		t.Errorf("Primary IPs: %+v", ips)
	}
	f.delete(lb)
	if ips := f.cloud.PrimaryIPs(); len(ips) != 0 {
		t.Errorf("left over: %+v", ips)
	}
}

func TestDriftShowsInAPIAndTraffic(t *testing.T) {
	f := start(t, hetzner.Options{})
	a, _ := f.node("a")
	b, _ := f.node("b")
	seeded := f.seed(hetzner.LoadBalancer{
		Meta: hetzner.Meta{Name: "theirs"}, Location: "nbg1",
		Services: []hetzner.Service{hetzner.TCPService(80, 30080)}, Targets: []hetzner.Target{{Server: f.server(a).ID}},
	})
	lb := &hcloud.LoadBalancer{ID: seeded.ID}
	f.WaitReply(urlOf("http", seeded.IPv4.Addr, 80), "a")
	target := f.server(b).ID
	f.check(f.cloud.ChangeLoadBalancer(lb.ID, func(lb *hetzner.LoadBalancer) { lb.Targets[0].Server = target }))
	f.WaitReply(urlOf("http", seeded.IPv4.Addr, 80), "b")
	if got := f.get(lb).Targets[0].Server.Server.ID; got != target {
		t.Errorf("the API shows target %d, want %d", got, target)
	}
	if !f.cloud.DeleteLoadBalancer(lb.ID) || f.get(lb) != nil || len(f.Writes()) != 0 {
		t.Errorf("want the balancer gone with no write; writes: %v", f.Writes())
	}
}
