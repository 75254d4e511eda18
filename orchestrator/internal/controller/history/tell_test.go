package history_test

import (
	"net/netip"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/orchestrator/internal/testbed"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// probe gives red's address a verdict.
func (s *story) probe(passes bool) {
	rb := s.Regional(s.svc, "red/"+s.id)
	s.Probes.Set(rb.Spec.DNS.Hostname, map[netip.Addr]bool{netip.MustParseAddr(rb.Status.Addresses[0].IP): passes})
	s.Pass(testbed.Moment)
}

func TestAnUnhealthyRegionLeavesAndRejoins(t *testing.T) {
	for cause, c := range map[string]struct {
		why  string
		fail func(s *story, fails bool)
	}{
		"targets": {"the cloud reports no healthy target", func(s *story, fails bool) {
			s.redFails.Store(fails)
			s.Pass(resync)
		}},
		"backends": {noPod, func(s *story, fails bool) { s.pods(map[bool]string{true: "a?", false: "a"}[fails], "c") }},
		"probes":   {"it fails the controller's probes", func(s *story, fails bool) { s.probe(!fails) }},
	} {
		t.Run(cause, func(t *testing.T) {
			run(t, func(s *story) {
				c.fail(s, true)
				s.wantEntries("red Unhealthy left: " + c.why)
				s.wantEvents(redLeft + c.why)
				s.wantSeries("balancers_unhealthy", cause+" red 1")
				s.wantSeries("service_down")

				c.fail(s, false)
				s.wantEntries("red Healthy rejoined: " + hasOne)
				s.wantEvents(redRejoined + hasOne)
				s.wantSeries("balancers_unhealthy")
				s.wantSeries("answer_changes_total", cause+" left red 1", cause+" rejoined red 1")
			})
		})
	}
}

func TestADrainedRegionLeavesAndRejoins(t *testing.T) {
	run(t, func(s *story) {
		drain := s.Drain("red", "")
		s.wantEntries("red Drained left: a RegionDrain covers it: maintenance")
		s.wantEvents(redLeft + "a RegionDrain covers it: maintenance")

		// Its Pods may go, and that is no outage.
		s.pods("a?", "c")
		s.wantSeries("balancers_unhealthy")
		s.pods("a", "c")
		s.wantEntries("red Unhealthy: ", "red Healthy: ")
		s.wantEvents()

		s.Delete(drain)
		s.wantEntries("red Undrained rejoined: the drain has ended")
		s.wantEvents(redRejoined + "the drain has ended")
		s.wantSeries("answer_changes_total", "drain left red 1", "drain rejoined red 1")
	})
}

func TestAStandbyRegionJoinsAndLeaves(t *testing.T) {
	begin(t, func(s *story) {
		s.expose(testbed.Annotated("spanlb.dev/dns-priorities", "red=0, blue=1"))
		s.wantEntriesOf("blue", "blue Created", "blue Published: it has a healthy target, and stands by")
		s.wantEvents()
		s.pods("a?", "c")
		s.wantEntries("red Unhealthy left", "blue Steered rejoined: no region of better priority")
		s.wantEvents(redLeft, "RegionRejoinedAnswer: blue (198.18.0.2) rejoined the DNS answer: no region of better")
		s.pods("a", "c")
		s.wantEntries("red Healthy rejoined", "blue Steered left: a region of better priority")
		s.wantEvents(redRejoined, "RegionLeftAnswer: blue (198.18.0.2) left the DNS answer: a region of better")

		// It follows a region that flaps, and is not at fault.
		s.flap(3)
		s.wantSeries("balancers_flapping", "red 1")
	})
}

func TestNoHealthyRegionAndBack(t *testing.T) {
	run(t, func(s *story) {
		s.pods("a?", "c")
		s.pods("a?", "c?")
		why := "blue: " + noPod + "; red: " + noPod
		// With no healthy region all are answered, so the last one does not leave.
		s.wantEntries("red Unhealthy left", "blue Unhealthy: ", "NoHealthyRegion: "+why)
		s.wantEvents(redLeft, "NoHealthyRegion: no region is healthy: "+why)
		s.wantSeries("service_down", "web 1")

		s.pods("a", "c?")
		s.wantEntries("red Healthy rejoined", "HealthyAgain: red is healthy", "blue LeftAnswer left: "+noPod)
		s.wantEvents(redRejoined, "HealthyAgain: red is healthy", "RegionLeftAnswer: blue")
		s.wantSeries("service_down")

		// Only a leader has series.
		s.Stop()
		s.wantSeries("balancers_unhealthy")
	})
}

func TestANewServiceIsDownOnlyAfterFiveMinutes(t *testing.T) {
	begin(t, func(s *story) {
		s.redFails.Store(true)
		s.expose(testbed.Annotated("spanlb.dev/regions", "red"))
		s.Pass(4 * time.Minute)
		s.wantEntries("red Created: the region has Pods of the Service", "red Published: it has no healthy target yet")
		s.wantEvents()
		s.wantSeries("balancers_unhealthy")

		s.Pass(time.Minute)
		s.wantEntries("red Unhealthy: the cloud reports no healthy target", "NoHealthyRegion")
		s.wantEvents("NoHealthyRegion")
		s.wantSeries("service_down", "web 1")

		s.Delete(s.svc)
		s.wantSeries("service_down")
	})
}

func TestAServicesBeginningAndEndAreNoOutage(t *testing.T) {
	for why, end := range map[string]func(*story){
		"the Service was deleted": func(s *story) { s.Delete(s.svc) },
		"the Service changed its type": func(s *story) {
			testbed.Edit(s.Bed, s.svc, func(svc *corev1.Service) { svc.Spec.Type = corev1.ServiceTypeNodePort })
		},
		"the cloud balancer was handed back": func(s *story) {
			s.handBack("red-1")
			s.Pass(testbed.Retirement)
		},
	} {
		t.Run(why, func(t *testing.T) {
			begin(t, func(s *story) {
				s.expose()
				s.wantEntriesOf("red", "red Created", "red Published")
				end(s)
				s.wantEntriesOf("red", "red Deleting: "+why, "red Deleted: "+why)
				s.wantEvents()
				h, _ := s.history("web")
				testbed.Want(s.Bed, "gone", h.Last.Gone, true)
			})
		})
	}
}

func (s *story) handBack(id string) {
	testbed.Edit(s.Bed, s.Account("red"), func(a *v1alpha1.CloudAccount) {
		a.Spec.Grants = []v1alpha1.Grant{{Namespaces: []string{s.id}, Adopt: true}}
	})
	testbed.Edit(s.Bed, s.svc, testbed.Annotated("spanlb.dev/hand-back", id))
	s.Pass(testbed.Moment)
}

func TestAnOutageIsToldAfterARefusedHandBack(t *testing.T) {
	run(t, func(s *story) {
		s.handBack("typo")
		s.pods("a?", "c")
		s.wantEvents(redLeft)
	})
}

func TestAMoveIsRecordedWithItsReasons(t *testing.T) {
	run(t, func(s *story) {
		testbed.Edit(s.Bed, s.svc, testbed.Annotated("spanlb.dev/regions", "blue"))
		s.Pass(testbed.Retirement)
		const why = "the Service no longer allows the region"
		s.wantEntries("red Lingering: "+why, "red Draining: "+why, "red Deleted: it had left DNS")
		s.wantEvents()
		h, _ := s.history("web")
		testbed.Want(s.Bed, "the addresses", h.Entries[len(h.Entries)-1].Addresses, []string{"198.18.0.1"})
	})
}

func TestAMoveWithAGapGivesNoEventForTheOldRegion(t *testing.T) {
	run(t, func(s *story) {
		s.pods("a")
		s.Pass(testbed.Retirement)
		s.Blue.Reject("create")
		s.pods("c")
		s.wantEvents("NoHealthyRegion")
		s.Blue.Reject()
		s.Pass(10 * time.Minute)
		s.wantEvents("HealthyAgain")
	})
}

func TestCrashedPodsAreTheCauseUnderPolicyCluster(t *testing.T) {
	begin(t, func(s *story) {
		s.svc = s.Service(s.id+"/web", testbed.Annotated("spanlb.dev/regions", "red"))
		s.pods("a")
		s.wantEntries("red Created", "red Published")
		s.pods("a?")
		s.probe(false)
		s.wantEntries("red Unhealthy: "+noPod, "NoHealthyRegion: red: "+noPod)

		// The cloud still reports a healthy target, so a new leader needs the verdict.
		s.Stop()
		s.Probes.Set("", nil)
		s.Start()
		s.wantEntries()
	})
}

func TestALostCloudBalancerIsRecorded(t *testing.T) {
	run(t, func(s *story) {
		s.Red.Remove("red-1")
		s.Pass(5 * time.Minute)
		s.wantEntries("red Replaced: the cloud balancer was lost or replaced; its id was red-1",
			"red AddressesChanged: they were 198.18.0.1")
	})
}

func TestADeletionThatIsStuckIsRecorded(t *testing.T) {
	run(t, func(s *story) {
		s.Red.Reject("delete")
		s.Delete(s.svc)
		s.wantEntriesOf("red", "red Deleting: the Service was deleted", "red Failing")
	})
}

func TestAnOnlyRegionThatFlapsIsCounted(t *testing.T) {
	run(t, func(s *story) {
		s.flap(3)
		s.wantEvents("NoHealthyRegion", "HealthyAgain", "NoHealthyRegion", "HealthyAgain", "RegionFlapping")
		s.wantSeries("balancers_flapping", "red 1")
	}, testbed.Annotated("spanlb.dev/regions", "red"))
}

func TestACloudsErrorIsRecordedOnce(t *testing.T) {
	begin(t, func(s *story) {
		s.Red.Reject("create")
		s.expose()
		s.Pass(10 * time.Minute)
		s.wantEntriesOf("red", "red Created", "red Failing")
		s.Red.Reject()
		s.Pass(10 * time.Minute)
		s.wantEntriesOf("red", "red Recovered", "red Published")
	})
}

func TestFlappingIsDampedAndItsEndIsTold(t *testing.T) {
	run(t, func(s *story) {
		for range 10 {
			s.pods("a?", "c")
			s.Pass(time.Minute)
			s.pods("a", "c")
		}
		s.wantEvents(redLeft, redRejoined, redLeft, redRejoined, "RegionFlapping: red (198.18.0.1) left")
		s.wantSeries("balancers_flapping", "red 1")
		s.wantSeries("answer_changes_total", "backends left red 10", "backends rejoined red 10")

		// Another region's outage is still told.
		s.pods("a", "c?")
		s.wantEvents("RegionLeftAnswer: blue")

		s.Pass(5 * time.Minute)
		s.wantEvents(redRejoined + hasOne + "; steady for 5 minutes, after 20 changes")
		s.wantSeries("balancers_flapping")
		testbed.Want(s.Bed, "the entries", len(s.newEntries()), 21)
	})
}

func TestAVerdictEndsWithItsProbe(t *testing.T) {
	run(t, func(s *story) {
		s.Pass(2 * time.Minute)
		s.probe(false)
		// The prober tells of no change when a probe is turned off.
		s.Probes.Set("", nil)
		s.wantEntries("red Unhealthy left", "red Healthy rejoined")
	})
}
