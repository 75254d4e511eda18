package aws

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	awssim "github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/providers"
)

func tagParams(field string, tags awssim.Tags) (params []string) {
	for i, key := range slices.Sorted(maps.Keys(tags)) {
		params = append(params, fmt.Sprintf("%s.%d.Key=%s", field, i+1, key),
			fmt.Sprintf("%s.%d.Value=%s", field, i+1, tags[key]))
	}
	return params
}

// foreign makes a balancer as somebody else, and returns its ARN.
func foreign(t *testing.T, r awssim.Region, name string, tags awssim.Tags, groups ...string) string {
	t.Helper()
	params := append(tagParams("Tags.member", tags), "Name="+name, "Type=network", "Scheme=internet-facing")
	for i, subnet := range slices.Sorted(maps.Values(r.Network().Public)) {
		params = append(params, fmt.Sprintf("Subnets.member.%d=%s", i+1, subnet))
	}
	for i, group := range groups {
		params = append(params, fmt.Sprintf("SecurityGroups.member.%d=%s", i+1, group))
	}
	return must(r.Do("CreateLoadBalancer", params...))(t).Text("LoadBalancerArn")
}

// controllersBalancer builds what the AWS Load Balancer Controller makes for the spec.
func (w *world) controllersBalancer(spec *providers.Spec) (arn, sharedGroup string) {
	tags := func(resource string) awssim.Tags {
		return awssim.Tags{
			"elbv2.k8s.aws/cluster": cluster, "service.k8s.aws/stack": "default/" + spec.Owner.Service,
			"service.k8s.aws/resource": resource,
		}
	}
	frontend := w.region.AddSecurityGroup("", "k8s-default-web", tags("ManagedLBSecurityGroup"))
	shared := w.region.AddSecurityGroup("", "k8s-traffic",
		awssim.Tags{"elbv2.k8s.aws/cluster": cluster, "elbv2.k8s.aws/resource": "backend-sg"})
	w.region.AddRule(frontend,
		awssim.Permission{Protocol: "tcp", FromPort: 80, ToPort: 80, CIDR: ranges("0.0.0.0/0")[0]})
	w.region.AddRule(w.net.NodeGroup, awssim.Permission{Protocol: "tcp", FromPort: 30080, ToPort: 30080, Group: shared})
	arn = foreign(w.t, w.region, "k8s-default-web-0123", tags("LoadBalancer"), frontend, shared)
	params := append(tagParams("Tags.member", tags("default/web:80")),
		"Name=k8s-default-web-4567", "Protocol=TCP", "Port=30080", "VpcId="+w.net.VPC, "TargetType=instance")
	group := w.do("CreateTargetGroup", params...).Text("TargetGroupArn")
	w.do("RegisterTargets", "TargetGroupArn="+group, "Targets.member.1.Id="+instanceID(spec.Targets[0]))
	w.do("CreateListener", "LoadBalancerArn="+arn, "Protocol=TCP", "Port=80", "DefaultActions.member.1.Type=forward",
		"DefaultActions.member.1.TargetGroupArn="+group)
	return arn, shared
}

// checkAdopted checks that the spec's owner has every part of the controller's balancer, and that Delete removes them.
func (w *world) checkAdopted(spec *providers.Spec, shared string) {
	w.t.Helper()
	equal(w.t, "target group", w.group(spec, 80).Name, "k8s-default-web-4567")
	equal(w.t, "security groups", each(w.balancer(spec).Groups,
		func(id string) string { return w.securityGroup(id).Name }), []string{"k8s-default-web"})
	for _, tags := range []awssim.Tags{w.balancer(spec).Tags, w.group(spec, 80).Tags,
		w.securityGroup(w.ownGroup(spec)).Tags} {
		equal(w.t, "tags", tags, spec.Owner.Tags())
	}
	w.removeAll(spec)
	state := w.region.State()
	equal(w.t, "balancers and target groups", len(state.LoadBalancers)+len(state.TargetGroups), 0)
	only(w.t, state.SecurityGroups, func(g *awssim.SecurityGroup) bool { return strings.HasPrefix(g.Name, "k8s-") })
	only(w.t, w.securityGroup(w.net.NodeGroup).Rules, func(r *awssim.Rule) bool { return r.Group == shared })
}

func TestAdoptionDropsNoRequest(t *testing.T) {
	for name, refer := range map[string]func(*awssim.LoadBalancer) string{
		"ARN":      func(lb *awssim.LoadBalancer) string { return lb.ID },
		"name":     func(lb *awssim.LoadBalancer) string { return lb.Name },
		"DNS name": func(lb *awssim.LoadBalancer) string { return strings.ToUpper(lb.DNSName) },
		"address":  func(lb *awssim.LoadBalancer) string { return lb.Zones[1].IPv4.String() },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			spec := w.web()
			arn, shared := w.controllersBalancer(spec)
			lb := w.region.State().LoadBalancers[0]
			stop := w.traffic("http://" + lb.Zones[0].IPv4.String() + ":80/")
			w.delayHealthChecks()
			spec.Adopt = []string{foreign(t, w.cloud.Region(oregon), "far", nil), refer(lb)}
			equal(t, "id", w.serve(spec).ID, arn)
			stop()
			equal(t, "creates and changes of targets", slices.ContainsFunc(w.Writes(), func(r sim.Request) bool {
				return strings.HasSuffix(r.Operation, "Targets") ||
					(strings.HasPrefix(r.Operation, "Create") && r.Operation != "CreateTags")
			}), false)
			w.checkAdopted(spec, shared)
		})
	}
}

func TestAdoptionSurvivesACrashAtEveryWrite(t *testing.T) {
	atEveryWrite(t, func(w *world, crash func(*providers.Spec) bool) bool {
		spec := w.web()
		arn, shared := w.controllersBalancer(spec)
		spec.Adopt = []string{arn}
		crashed := crash(spec)
		spec.ID = ""
		w.serve(spec)
		w.checkAdopted(spec, shared)
		return crashed
	})
}

func TestAdoptionIsRefused(t *testing.T) {
	w := newWorld(t)
	w.account.Options["cluster-name"] = cluster
	w.restart()
	spec := w.web()
	handMade := w.region.AddSecurityGroup("", "hand-made", nil)
	for i, c := range []struct {
		tags          awssim.Tags
		groups        []string
		internal      bool
		reason, words string
	}{
		{tags: awssim.Tags{"service.k8s.aws/stack": "other/web"}, reason: providers.ReasonNotOwned, words: "other/web"},
		{
			tags: awssim.Tags{"kubernetes.io/service-name": "other/web"}, reason: providers.ReasonNotOwned,
			words: "other/web",
		},
		{
			tags:   awssim.Tags{"service.k8s.aws/stack": "default/web", "elbv2.k8s.aws/cluster": "staging"},
			reason: providers.ReasonNotOwned, words: "staging",
		},
		{tags: service("shop").Owner.Tags(), reason: providers.ReasonNotOwned, words: "default/shop"},
		{internal: true, reason: providers.ReasonAdoptionFailed, words: "is internet-facing"},
		{groups: []string{handMade}, reason: providers.ReasonAdoptionFailed, words: "open to all"},
	} {
		spec.Adopt, spec.Internal = []string{foreign(t, w.region, fmt.Sprint("lb", i), c.tags, c.groups...)}, c.internal
		w.refused(spec, c.reason, c.words)
	}
	spec.Adopt = []string{"lb0", "lb1"}
	w.refused(spec, providers.ReasonAdoptionFailed, "keep one")
	spec.Adopt = []string{"no-such"}
	w.refused(spec, providers.ReasonAdoptionFailed, "none is created")
	w.noWrites()
}

func TestAListenerPointedAtAForeignGroupIsTakenBackWithoutIt(t *testing.T) {
	w := newWorld(t)
	spec := w.web()
	out := w.serve(spec)
	theirs := w.do("CreateTargetGroup", "Name=theirs", "Protocol=TCP", "Port=80",
		"VpcId="+w.net.VPC).Text("TargetGroupArn")
	w.do("ModifyListener", "ListenerArn="+w.listener(spec, 80).ID, "DefaultActions.member.1.Type=forward",
		"DefaultActions.member.1.TargetGroupArn="+theirs)
	w.serve(spec)
	w.WaitReply(url(out, "http", 80), "a")
	w.removeAll(spec)
	equal(t, "its tags",
		only(t, w.region.State().TargetGroups, func(g *awssim.TargetGroup) bool { return g.ID == theirs }).Tags, nil)
}

// AWS answers a create with an existing resource of the same name and settings, whoever owns it. The driver's lookup
// before the create can miss that resource, so it must check the tags of the result.
func TestAnIdempotentCreateIsNotTrusted(t *testing.T) {
	w := newWorld(t)
	spec := w.web()
	w.annotate(spec, "disable-nlb-sg=true")
	var theirs string
	w.SetHooks(sim.Hooks{BeforeWrite: func(r sim.Request) sim.Verdict {
		if r.Operation == "CreateLoadBalancer" && theirs == "" {
			theirs = foreign(t, w.region, spec.Owner.Name(""), nil)
		}
		return sim.Proceed
	}})
	w.refused(spec, providers.ReasonNotOwned, "does not own")
	w.remove(*spec)
	equal(t, "writes", each(w.Writes(), func(r sim.Request) string { return r.Operation }),
		[]string{"CreateLoadBalancer"})
	equal(t, "their balancer's tags", w.region.State().LoadBalancers[0].Tags, nil)
}

func TestATargetGroupWithOurNameIsLeftAlone(t *testing.T) {
	w := newWorld(t)
	spec := w.web()
	w.serve(spec)
	group := w.group(spec, 80)
	w.do("DeleteListener", "ListenerArn="+w.listener(spec, 80).ID)
	for key := range group.Tags {
		w.do("RemoveTags", "ResourceArns.member.1="+group.ID, "TagKeys.member.1="+key)
	}
	w.refused(spec, providers.ReasonNotOwned, group.Name)
	w.remove(*spec)
	left := only(t, w.region.State().TargetGroups, func(g *awssim.TargetGroup) bool { return g.ID == group.ID })
	equal(t, "its targets", len(left.Targets), 1)
}

func TestABalancerThatLostItsTagsIsAdoptedWithItsOwnGroup(t *testing.T) {
	w := newWorld(t)
	spec := w.web()
	arn := w.serve(spec).ID
	own := w.ownGroup(spec)
	for key := range spec.Owner.Tags() {
		w.do("RemoveTags", "ResourceArns.member.1="+arn, "TagKeys.member.1="+key)
	}
	w.refused(spec, providers.ReasonNotOwned, "adopt it")
	spec.Adopt = []string{arn}
	equal(t, "id", w.serve(spec).ID, arn)
	equal(t, "security groups", w.balancer(spec).Groups, []string{own})
	w.removeAll(spec)
}

// A take-over retags the parts first and the balancer last.
func TestABalancerIsStillReportedWhenAnotherInstallHasAPart(t *testing.T) {
	w := newWorld(t)
	spec := w.web()
	before := w.serve(spec)
	other := spec.Owner
	other.Install = "uid-2"
	w.do("AddTags", append(tagParams("Tags.member", other.Tags()), "ResourceArns.member.1="+w.group(spec, 80).ID)...)
	w.ResetRequests()
	out := w.refused(spec, providers.ReasonOtherInstall, "uid-2")
	equal(t, "balancer", out.Balancer, before.Balancer)
	w.noWrites()
}

// A second call of Delete would find the duplicate, and report it as the replacement.
func TestDeleteDoesNotWaitForPartsThatADuplicateKeeps(t *testing.T) {
	w := newWorld(t)
	spec := w.web()
	w.annotate(spec, "disable-nlb-sg=true")
	// One call only, so that no read has shown the new rules on the nodes.
	if _, err := w.once(spec); len(w.rules(w.net.NodeGroup)) == 0 {
		t.Fatalf("Ensure: %v; want rules on the nodes", err)
	}
	duplicate := foreign(t, w.region, "duplicate", spec.Owner.Tags())
	if err := w.driver.Delete(t.Context(), *spec); err != nil {
		t.Fatalf("Delete: %v", err)
	}
	equal(t, "balancers", each(w.cloud.Balancers(), func(b sim.Balancer) string { return b.ID }), []string{duplicate})
	equal(t, "target groups", len(w.region.State().TargetGroups), 1)
}
