package history_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/fakecloud"
	"github.com/spanlb/spanlb/orchestrator/internal/model/timeline"
	"github.com/spanlb/spanlb/orchestrator/internal/testbed"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// longestBackoff is between two attempts at a write.
const longestBackoff = 5 * time.Minute

func (s *story) wantWrites(want int32) {
	s.Helper()
	testbed.Want(s.Bed, "the writes", s.writes.Swap(0), want)
}

func (s *story) flap(times int) {
	for range times {
		for _, pod := range []string{"a?", "a"} {
			s.SetPods(s.svc, pod, "c")
			s.Pass(200 * time.Millisecond)
		}
	}
}

func TestWritesAreBatchedAndNoneIsIdle(t *testing.T) {
	begin(t, func(s *story) {
		s.Red.Inject(fakecloud.Fault{Kind: fakecloud.Latency, Operation: "create", Delay: 5 * time.Second})
		s.expose()
		s.Pass(written)
		testbed.Want(s.Bed, "the entries", len(s.newEntries()), 4)
		s.wantWrites(1)

		s.flap(4)
		s.Pass(written)
		testbed.Want(s.Bed, "the entries", len(s.newEntries()), 8)
		s.wantWrites(1)

		s.pods("a", "a", "c")
		s.Pass(10 * time.Minute)
		s.Start()
		s.Pass(10 * time.Minute)
		s.wantWrites(0)
	})
}

func TestARestartRepeatsNothing(t *testing.T) {
	run(t, func(s *story) {
		s.probe(false)
		s.pods("a", "c?")
		// A leader that is stopped writes what it has collected.
		s.Stop()
		s.wantEntries("red Unhealthy left", "blue Unhealthy", "NoHealthyRegion")
		s.wantEvents(redLeft, "NoHealthyRegion")

		// The new leader's probes have no verdict at first.
		s.Probes.Set("", nil)
		s.Start()
		s.Pass(written)
		s.wantSeries("service_down", "web 1")
		s.probe(false)
		s.Pass(2 * time.Minute)
		s.wantEntries()
		s.wantEvents()

		// This one's never get a verdict, so after a minute the region counts as DNS has it.
		s.Stop()
		s.Probes.Set("", nil)
		s.Start()
		s.Pass(time.Minute)
		s.wantEntries("red Healthy rejoined", "HealthyAgain", "blue LeftAnswer")
	})
}

func TestANewLeaderRecordsWhatHappenedMeanwhile(t *testing.T) {
	begin(t, func(s *story) {
		s.expose()
		s.kill()
		s.Pass(time.Hour)
		s.Start()
		s.wantEntriesOf("red", "red Created", "red Published")
		h, _ := s.history("web")
		for _, e := range h.Entries {
			testbed.Want(s.Bed, e.Event+" has its own time", time.Since(e.Time.Time) > time.Hour, true)
		}

		s.kill()
		s.SetPods(s.svc, "a?", "c")
		s.Start()
		s.wantEntries("red Unhealthy left: " + noPod + " (found after a gap")
		s.wantEvents(redLeft)

		s.refuseWith(errors.New("no"))
		s.Delete(s.svc)
		s.kill()
		s.Start()
		s.wantEntries("blue Deleted: the Service is gone", "red Deleted: the Service is gone")
	})
}

func TestADeletedHistoryComesBackWithTheNextChange(t *testing.T) {
	run(t, func(s *story) {
		h, _ := s.history("web")
		s.Delete(h)
		s.entries = 0
		s.pods("a?", "c")
		s.wantEntriesOf("red", "red Created", "red Published: it entered the Service's status and DNS",
			"red Unhealthy: "+noPod+" (found after a gap")
	})
}

func TestAListingThatFailsIsRepeated(t *testing.T) {
	run(t, func(s *story) {
		s.Stop()
		s.gone("old", timeline.Retention)
		s.NoHistoryList.Store(true)
		s.Start()
		s.pods("a?", "c")
		s.wantEvents(redLeft)
		s.wantEntries("red Unhealthy left")

		s.NoHistoryList.Store(false)
		s.Pass(time.Minute)
		s.wantEntries()
		s.wantHistory("old", false)
	})
}

func TestFailedWritesHoldUpNoBalancerAndLoseNothing(t *testing.T) {
	histories := v1alpha1.GroupVersion.WithResource("servicehistories").GroupResource()
	for name, fail := range map[string]func(*story){
		"refused": func(s *story) { s.refuseWith(apierrors.NewForbidden(histories, "web", errors.New("no"))) },
		"no CRD":  func(s *story) { s.refuseWith(apierrors.NewNotFound(histories, "web")) },
		"hanging": func(s *story) { s.refuseWith(testbed.ErrHang) },
		"lost reply": func(s *story) {
			s.refuse.Store(new(func(o client.Object) error {
				return errors.Join(s.Client.Update(s.Context(), o), errors.New("the connection was cut"))
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *story) {
				fail(s)
				s.pods("a?", "c")
				s.Pass(written)
				s.pods("a", "c")
				s.wantEvents(redLeft, redRejoined)
				s.Pass(written)
				s.Delete(s.svc)
				s.WantBalancers(s.svc)
				s.Pass(20 * time.Minute)
				if n := s.writes.Load(); n > 15 {
					s.Errorf("%d attempts, want a backoff", n)
				}

				s.refuse.Store(nil)
				s.Pass(longestBackoff + written)
				s.wantEntriesOf("red", "red Unhealthy left", "red Healthy rejoined",
					"red Deleting", "red Deleted: the Service was deleted")
			})
		})
	}
}

func TestWhatWaitsForAWriteIsBounded(t *testing.T) {
	run(t, func(s *story) {
		s.refuseWith(errors.New("no"))
		s.flap(40)
		s.pods("a?", "c")
		s.refuse.Store(nil)
		s.Pass(time.Minute)
		got := s.newEntries()
		if len(got) > 50 {
			s.Errorf("%d of 81 changes were kept", len(got))
		}
		s.wantLines("entries", []string{got[0], got[len(got)-1]}, []string{"red Unhealthy", "red Unhealthy"})

		// A deleted Service is given up, or short-lived ones would fill the memory.
		s.refuseWith(errors.New("no"))
		s.Delete(s.svc)
		s.Pass(time.Hour + 2*longestBackoff)
		s.writes.Store(0)
		s.Pass(2 * longestBackoff)
		s.wantWrites(0)
	})
}

func TestAHistoryIsNotMadeInADeletedNamespace(t *testing.T) {
	terminating := apierrors.NewForbidden(corev1.Resource("namespaces"), "shop", errors.New("being terminated"))
	terminating.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}
	for _, err := range []error{terminating, apierrors.NewNotFound(corev1.Resource("namespaces"), "shop")} {
		t.Run(err.Error(), func(t *testing.T) {
			begin(t, func(s *story) {
				s.refuseWith(err)
				s.expose()
				s.Pass(time.Minute)
				s.wantWrites(1)
			})
		})
	}
}

// gone makes the history of a Service that went some time ago.
func (s *story) gone(name string, ago time.Duration) {
	s.Create(&v1alpha1.ServiceHistory{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.id, Name: name},
		Last:       v1alpha1.HistoryState{Gone: true, Time: metav1.NewMicroTime(time.Now().Add(-ago))},
	})
}

func (s *story) wantHistory(name string, want bool) {
	s.Helper()
	_, exists := s.history(name)
	testbed.Want(s.Bed, name+" has a history", exists, want)
}

func TestAHistoryOutlivesItsServiceForAWeek(t *testing.T) {
	run(t, func(s *story) {
		s.Delete(s.svc)
		s.Stop()
		s.Pass(timeline.Retention - time.Minute)
		s.Start()
		s.wantHistory("web", true)
		s.Pass(time.Minute)
		s.wantHistory("web", false)
	})
}

func TestAServiceMadeAgainGoesOnWithItsHistory(t *testing.T) {
	run(t, func(s *story) {
		s.Delete(s.svc)
		s.wantEntriesOf("red", "red Deleting", "red Deleted")
		s.Stop()
		s.Pass(timeline.Retention - time.Minute)
		s.Start()
		s.expose()
		s.Pass(2 * time.Minute)
		s.wantEntriesOf("red", "red Created", "red Published")

		// The end of this one is not recorded before the next begins.
		s.refuseWith(errors.New("no"))
		s.Delete(s.svc)
		s.kill()
		s.redFails.Store(true)
		s.expose(testbed.Annotated("spanlb.dev/regions", "red"), func(svc *corev1.Service) {
			svc.Finalizers = []string{v1alpha1.Finalizer}
		})
		s.Start()
		s.Pass(written)
		s.wantEvents()
	})
}

func TestANamespaceKeepsOnlyTheNewestDeletedServices(t *testing.T) {
	run(t, func(s *story) {
		s.Stop()
		for i := range timeline.MaxGone {
			s.gone(fmt.Sprint("old", i), time.Duration(i+1)*time.Minute)
		}
		elsewhere := &story{Bed: s.Bed, id: "elsewhere"}
		elsewhere.gone("web", 24*time.Hour)
		s.Start()
		s.wantWrites(0)

		// The oldest is made again, so it no longer counts.
		oldest := func(n int) string { return fmt.Sprint("old", timeline.MaxGone-1-n) }
		again := s.Service(s.id + "/" + oldest(0))
		s.Pass(written)
		s.Delete(s.svc)
		s.Pass(written)
		s.wantHistory(oldest(0), true)
		s.wantHistory(oldest(1), true)

		s.Delete(again)
		s.Pass(written)
		s.wantHistory(oldest(1), false)
		s.wantHistory(oldest(2), true)
		s.wantHistory("web", true)
		elsewhere.wantHistory("web", true)
	})
}
