package serviceloop_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/spanlb/spanlb/dnsname"
	"github.com/spanlb/spanlb/orchestrator/internal/testbed"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func TestANameThatIsNotInDNSIsAWarning(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		svc := spanning(b)
		b.FailedNames.Store(map[string]error{
			"web.shop.c1.eu.lb.example.com": fmt.Errorf("%w: ns1 lacks it", dnsname.ErrNotInDNS),
		})
		b.Pass(2 * time.Second)
		b.WantCondition(svc, v1alpha1.ServiceWarning, "NotInDNS", "ns1 lacks it")
		b.WantEvent("NotInDNS")
		b.WantReady(svc)

		b.FailedNames.Store(map[string]error{})
		b.Pass(2 * time.Second)
		b.WantCondition(svc, v1alpha1.ServiceWarning, "nothing needs attention")
	})
}

func TestSteeringSaysWhatItLacks(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		b.AmendRed(func(info *providers.Info) {
			info.Coordinates = map[string]regions.Coordinates{"north": {Latitude: 60, Longitude: 25}}
		}, func(*providers.Outcome) {})
		svc := spanning(b, testbed.Annotated("spanlb.dev/dns-routing", "nearest"))
		wantAt := func(north, south string) {
			b.Helper()
			b.Pass(time.Minute)
			testbed.Want(b, "north", b.Regional(svc, "red/north").Spec.DNS.Coordinates, north)
			testbed.Want(b, "south", b.Regional(svc, "blue/south").Spec.DNS.Coordinates, south)
		}
		place := func(account, region, at string) {
			testbed.Edit(b, b.Account(account), func(a *v1alpha1.CloudAccount) {
				a.Spec.Regions = map[string]v1alpha1.RegionSettings{region: {Coordinates: at}}
			})
		}
		wantAt("60.00,25.00", "")
		b.WantCondition(svc, v1alpha1.ServiceWarning, "NoCoordinates", "blue/south", "regions.south.coordinates")

		place("red", "north", "61,26")
		place("blue", "South", "-33.925, 18.424")
		wantAt("61.00,26.00", "-33.92,18.42")
		b.WantCondition(svc, v1alpha1.ServiceWarning, "nothing needs attention")

		b.StaleZone.Store(true)
		b.Pass(time.Minute)
		b.WantCondition(svc, v1alpha1.ServiceWarning, "NotSteered", "has a secondary")

		// A broken account freezes its balancers, which must keep their clients.
		place("blue", "south", "nowhere")
		wantAt("61.00,26.00", "-33.92,18.42")
	})
}
