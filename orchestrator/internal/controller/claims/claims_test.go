package claims_test

import (
	"net/netip"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/orchestrator/internal/testbed"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// listing makes a Service that wants an address in one region.
func listing(b *testbed.Bed, key, region, address string) *corev1.Service {
	return b.Service(key, testbed.Annotated("spanlb.dev/regions", region), func(svc *corev1.Service) {
		svc.Spec.LoadBalancerIP = address
	})
}

func public(b *testbed.Bed) {
	b.Red.Reserve(providers.Reservation{Prefix: netip.MustParsePrefix("203.0.113.7/32"), Region: "north"})
	b.AddNodes("a red/north")
}

// private reserves 10.0.0.7 in two networks of one account, and in one network of another.
func private(b *testbed.Bed) {
	address := netip.MustParsePrefix("10.0.0.7/32")
	b.Red.Reserve(providers.Reservation{Prefix: address, Region: "north", Network: "vpc-1"})
	b.Red.Reserve(providers.Reservation{Prefix: address, Region: "south", Network: "vpc-2"})
	b.Blue.Reserve(providers.Reservation{Prefix: address, Region: "east", Network: "vpc-3"})
	b.AddNodes("a red/north", "b red/south", "c blue/east")
}

// dropNetworks leaves the claims as a version without networks writes them.
func dropNetworks(b *testbed.Bed) {
	b.Stop()
	account := b.Account("red")
	for i := range account.Status.AddressClaims {
		account.Status.AddressClaims[i].Network = ""
	}
	b.Must(b.Client.Status().Update(b.Context(), account))
}

func TestAnAddressIsTheFirstServices(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		public(b)
		first := listing(b, "shop/web", "red/north", "203.0.113.7")
		second := listing(b, "blog/web", "red/north", "203.0.113.7")
		b.WantReady(first)
		b.WantCondition(second, v1alpha1.ServiceReady, "False AddressClaimed", "shop/web")

		// The namespace keeps it for a while, so that the Service can be made again.
		b.Delete(first)
		b.Pass(4 * time.Minute)
		b.WantCondition(second, v1alpha1.ServiceReady, "False AddressClaimed", "stays with that namespace")
		b.Pass(3 * time.Minute)
		b.WantReady(second)
	})
}

func TestAServiceMadeAgainKeepsItsAddress(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		public(b)
		first := listing(b, "shop/web", "red/north", "203.0.113.7")
		rival := listing(b, "blog/web", "red/north", "203.0.113.7")
		b.Delete(first)
		b.Pass(time.Minute)
		again := listing(b, "shop/web", "red/north", "203.0.113.7")
		b.Pass(time.Hour)
		b.WantReady(again)
		b.WantBalancers(rival)
	})
}

func TestAPrivateAddressIsClaimedInItsNetwork(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		private(b)
		for key, region := range map[string]string{
			"one/web": "red/north", "two/web": "red/south", "three/web": "blue/east",
		} {
			b.WantReady(listing(b, key, region, "10.0.0.7"))
		}
		b.WantCondition(listing(b, "four/web", "red/south", "10.0.0.7"), v1alpha1.ServiceReady,
			"False AddressClaimed", "two/web")
	})
}

func TestAClaimWithoutANetworkHoldsInAll(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		private(b)
		listing(b, "one/web", "red/north", "10.0.0.7")
		dropNetworks(b)
		// Its Service cannot renew the claim while its region fails.
		b.Red.Reject("addresses")
		b.Start()
		second := listing(b, "two/web", "blue/east", "10.0.0.7")
		b.Pass(time.Minute)
		b.WantCondition(second, v1alpha1.ServiceReady, "False AddressClaimed", "one/web")
		b.Red.Reject()
		b.Pass(2 * time.Minute)
		b.WantReady(second)
	})
}

func TestClaimsSurviveARollback(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		private(b)
		one, two := listing(b, "one/web", "red/north", "10.0.0.7"), listing(b, "two/web", "red/south", "10.0.0.7")
		dropNetworks(b)
		b.Start()
		b.Pass(time.Minute)
		b.WantCondition(one, v1alpha1.ServiceWarning, "False")
		b.WantCondition(two, v1alpha1.ServiceWarning, "False")
		networks := map[string]string{}
		for _, claim := range b.Account("red").Status.AddressClaims {
			networks[claim.Namespace] += claim.Network
		}
		testbed.Want(b, "the claims' networks", networks, map[string]string{"one": "vpc-1", "two": "vpc-2"})
	})
}
