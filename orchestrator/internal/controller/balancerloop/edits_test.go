package balancerloop_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/e2e/fakecloud"
	"github.com/spanlb/spanlb/orchestrator/internal/testbed"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func grant(b *testbed.Bed, perMinute, perHour int32) {
	testbed.Edit(b, b.Account("red"), func(a *v1alpha1.CloudAccount) {
		a.Spec.Grants = []v1alpha1.Grant{{
			Namespaces: []string{"shop"}, EditRequestsPerMinute: perMinute, EditRequestsPerHour: perHour,
		}}
	})
	b.Pass(testbed.Moment)
}

func setPort(port int32) func(*corev1.Service) {
	return func(svc *corev1.Service) { svc.Spec.Ports[0].Port = port }
}

// waiting returns a Service whose edit from port 81 to 82 waits for an hour.
func waiting(b *testbed.Bed, options ...func(*corev1.Service)) *corev1.Service {
	b.AddNodes("a red/north")
	svc := b.Service("shop/web", options...)
	b.SetPods(svc, "a")
	grant(b, 0, 1)
	for _, port := range []int32{81, 82} {
		testbed.Edit(b, svc, setPort(port))
		b.Pass(testbed.Moment)
	}
	b.WantCondition(svc, v1alpha1.ServiceReady, "False EditsWaiting", "namespace shop", "1 an hour",
		"editRequestsPerHour")
	wantPorts(b, svc, map[int32]int32{81: svc.Spec.Ports[0].NodePort})
	return svc
}

func wantPorts(b *testbed.Bed, svc *corev1.Service, want map[int32]int32) {
	b.Helper()
	testbed.Want(b, "the ports", b.Balancers(svc)[0].Ports, want)
}

func TestALoopOfEditsStaysWithinTheShare(t *testing.T) {
	for name, edit := range map[string]func(*testbed.Bed, *corev1.Service){
		"ports":     func(_ *testbed.Bed, svc *corev1.Service) { svc.Spec.Ports[0].Port++ },
		"nodePorts": func(b *testbed.Bed, svc *corev1.Service) { svc.Spec.Ports[0].NodePort = b.NodePort() },
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, func(b *testbed.Bed) {
				b.AddNodes("a red/north")
				var services []*corev1.Service
				for i := range 10 {
					services = append(services, b.Service(fmt.Sprint("shop/web-", i)))
				}
				other := b.Service("blog/web")
				b.Red.ResetRequests()
				for range 70 {
					for _, svc := range services {
						testbed.Edit(b, svc, func(svc *corev1.Service) { edit(b, svc) })
					}
					b.Pass(3 * time.Second)
				}
				all := b.Red.Requests()
				if len(all) > 900 {
					b.Errorf("%d requests in all, want at most 900", len(all))
				}
				for i := range max(len(all)-300, 0) {
					if all[i+300].Time.Sub(all[i].Time) < time.Minute {
						b.Fatalf("more than 300 requests in the minute from %s", all[i].Time)
					}
				}

				testbed.Edit(b, other, setPort(443))
				b.Pass(testbed.Moment)
				b.WantReady(other)
				b.Pass(time.Hour)
				for _, svc := range services {
					b.WantReady(svc)
					wantPorts(b, svc, map[int32]int32{svc.Spec.Ports[0].Port: svc.Spec.Ports[0].NodePort})
				}
			})
		})
	}
}

func TestAnEditThatNoCloudSeesCostsNoRequest(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		svc := web(b)
		testbed.Edit(b, svc, testbed.Annotated("spanlb.dev/dns-ttl", "5s"))
		b.Pass(testbed.Moment)
		b.WantReady(svc)
		testbed.Want(b, "the TTL", b.Regional(svc, "red/north").Spec.DNS.TTL, 5)
		testbed.Want(b, "the requests", len(b.Red.Requests()), 0)
	})
}

func TestWhatNeverWaits(t *testing.T) {
	for name, test := range map[string]func(*testbed.Bed){
		"targets": func(b *testbed.Bed) {
			svc := waiting(b)
			b.AddNodes("b red/north", "c red/south")
			b.WantBalancers(svc, "red-1 a,b", "red-2 c")
			b.WantCondition(svc, v1alpha1.ServiceReady, "EditsWaiting")
		},
		"narrowed access": func(b *testbed.Bed) {
			svc := waiting(b)
			for _, ranges := range [][]string{{"192.0.2.0/24"}, nil} {
				testbed.Edit(b, svc, restrict(ranges...))
				b.Pass(testbed.Moment)
				testbed.Want(b, "the source ranges", b.Balancers(svc)[0].Access.SourceRanges, []string{"192.0.2.0/24"})
			}
		},
		"a nodePort that was given up": func(b *testbed.Bed) {
			svc := waiting(b)
			testbed.Edit(b, svc, func(svc *corev1.Service) { svc.Spec.Ports[0].NodePort = b.NodePort() })
			b.Pass(testbed.Moment)
			wantPorts(b, svc, map[int32]int32{})
			b.WantCondition(svc, v1alpha1.ServiceReady, "EditsWaiting")
		},
		"a health port that was given up": func(b *testbed.Bed) {
			b.AddNodes("b red/north")
			svc := waiting(b, testbed.Local)
			testbed.Edit(b, svc, func(svc *corev1.Service) {
				svc.Spec.ExternalTrafficPolicy, svc.Spec.HealthCheckNodePort = "Cluster", 0
			})
			b.Pass(testbed.Moment)
			b.WantBalancers(svc, "red-1 a,b")
		},
		"a delete": func(b *testbed.Bed) {
			svc := waiting(b)
			b.Delete(svc)
			b.WantBalancers(svc)
		},
		"a new Service": func(b *testbed.Bed) {
			waiting(b)
			b.WantReady(b.Service("shop/new"))
		},
	} {
		t.Run(name, func(t *testing.T) { testbed.Run(t, test) })
	}
}

func TestAWaitEnds(t *testing.T) {
	for name, end := range map[string]func(*testbed.Bed, *corev1.Service){
		"with the hour":           func(b *testbed.Bed, _ *corev1.Service) { b.Pass(time.Hour) },
		"with a larger grant":     func(b *testbed.Bed, _ *corev1.Service) { grant(b, 0, 100) },
		"when the edit is undone": func(b *testbed.Bed, svc *corev1.Service) { testbed.Edit(b, svc, setPort(81)) },
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, func(b *testbed.Bed) {
				svc := waiting(b)
				end(b, svc)
				b.Pass(testbed.Moment)
				b.WantReady(svc)
				wantPorts(b, svc, map[int32]int32{svc.Spec.Ports[0].Port: svc.Spec.Ports[0].NodePort})
			})
		})
	}
}

func TestRetriesInAnOutageAreNotTheTenants(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		svc := web(b)
		grant(b, 0, 20)
		lift := b.Red.Inject(fakecloud.Fault{Kind: fakecloud.Fail, WritesOnly: true})
		testbed.Edit(b, svc, setPort(81))
		b.Pass(30 * time.Minute)
		lift()
		testbed.Edit(b, svc, setPort(82))
		b.Pass(testbed.Moment)
		b.WantReady(svc)
	})
}
