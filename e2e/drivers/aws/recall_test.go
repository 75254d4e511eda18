package aws

import (
	"strings"
	"testing"
	"time"

	awssim "github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/providers"
)

// These tests are for the calls that do not read everything.

func TestResyncsRepairDrift(t *testing.T) {
	group := func(w *world, spec *providers.Spec) string { return "TargetGroupArn=" + w.group(spec, 80).ID }
	listener := func(w *world, spec *providers.Spec) string { return "ListenerArn=" + w.listener(spec, 80).ID }
	for name, c := range map[string]struct {
		drift func(*world, *providers.Spec)
		// resyncs is how many it takes, and repair begins one of that resync's changes.
		resyncs int
		repair  string
	}{
		"target": {func(w *world, spec *providers.Spec) {
			w.do("DeregisterTargets", group(w, spec), "Targets.member.1.Id="+instanceID(spec.Targets[0]))
		}, 1, "added targets"},
		"health check": {func(w *world, spec *providers.Spec) {
			w.do("ModifyTargetGroup", group(w, spec), "HealthCheckPort=1")
		}, 1, "changed the health check"},
		"deleted listener": {func(w *world, spec *providers.Spec) {
			w.do("DeleteListener", listener(w, spec))
		}, 1, "created listener"},
		"wider access": {func(w *world, spec *providers.Spec) {
			w.region.AddRule(w.ownGroup(spec),
				awssim.Permission{Protocol: "-1", FromPort: -1, ToPort: -1, CIDR: ranges("0.0.0.0/0")[0]})
		}, 1, "removed all"},
		"attached group": {func(w *world, spec *providers.Spec) {
			w.do("SetSecurityGroups", "LoadBalancerArn="+spec.ID, "SecurityGroups.member.1="+w.net.NodeGroup)
		}, 1, "set the balancer's security groups"},
		"node rule": {func(w *world, spec *providers.Spec) {
			w.do("RevokeSecurityGroupIngress", "GroupId="+w.net.NodeGroup, "IpPermissions.1.IpProtocol=tcp",
				"IpPermissions.1.FromPort=30080", "IpPermissions.1.ToPort=31000",
				"IpPermissions.1.Groups.1.GroupId="+w.ownGroup(spec))
		}, 1, "allowed"},
		"listener's port": {func(w *world, spec *providers.Spec) {
			w.do("ModifyListener", listener(w, spec), "Port=23")
		}, 4, "created listener"},
		"attribute": {func(w *world, spec *providers.Spec) {
			w.do("ModifyTargetGroupAttributes", group(w, spec), "Attributes.member.1.Key=proxy_protocol_v2.enabled",
				"Attributes.member.1.Value=true")
		}, 4, "set proxy_protocol_v2.enabled"},
	} {
		t.Run(name, func(t *testing.T) {
			onTheTestsClock(t, func(w *world) {
				spec := twoPorts(0, w.node("a", zoneA))
				w.publish(spec)
				c.drift(w, spec)
				var changes []string
				for range c.resyncs {
					changes = append(changes, w.resync(spec)...)
				}
				if !strings.Contains(strings.Join(changes, "\n"), c.repair) {
					w.t.Errorf("%d resyncs made the changes %q, want %q", c.resyncs, changes, c.repair)
				}
			})
		})
	}
}

func TestEveryFifthResyncReadsEverythingHoweverSoon(t *testing.T) {
	onTheTestsClock(t, func(w *world) {
		spec := twoPorts(0, w.node("a", zoneA))
		w.publish(spec)
		w.ResetRequests()
		spec.Routine = true
		for range 10 {
			time.Sleep(2 * time.Second)
			must(w.once(spec))(w.t)
		}
		equal(w.t, "reads of the listeners", w.count("DescribeListeners"), 2)
	})
}

func TestNothingIsWrittenOnRememberedTags(t *testing.T) {
	for _, part := range []string{"balancer", "target group"} {
		for _, routine := range []bool{false, true} {
			t.Run(part, func(t *testing.T) {
				onTheTestsClock(t, func(w *world) {
					spec, b := twoPorts(0, w.node("a", zoneA)), w.node("b", zoneA)
					w.publish(spec)
					group := w.group(spec, 443).ID
					if spec.Routine = routine; routine {
						w.do("RegisterTargets", "TargetGroupArn="+group, "Targets.member.1.Id="+instanceID(b))
					} else {
						spec.Targets = append(spec.Targets, b)
					}
					arn := map[string]string{"balancer": spec.ID, "target group": group}[part]
					w.do("AddTags", "ResourceArns.member.1="+arn,
						"Tags.member.1.Key="+providers.TagPrefix+"uid", "Tags.member.1.Value=another")
					w.ResetRequests()
					w.refused(spec, providers.ReasonOtherInstall, "")
					w.noWrites()
				})
			})
		}
	}
}

// The listings that a new Service searches may be older than its balancer.
func TestABalancerThatAnOldListingMissesIsNotCreatedAgain(t *testing.T) {
	for _, annotations := range [][]string{nil, {"name=custom"}} {
		t.Run(strings.Join(annotations, ""), func(t *testing.T) {
			onTheTestsClock(t, func(w *world) {
				spec := twoPorts(0, w.node("a", zoneA))
				w.annotate(spec, annotations...)
				w.list()
				w.resync()
				late, again := w.driver, *spec
				w.restart()
				w.publish(spec)
				w.driver = late
				w.ResetRequests()
				w.settleWithinBudget(&again)
				equal(w.t, "id", again.ID, spec.ID)
				w.noWrites()
			})
		})
	}
}
