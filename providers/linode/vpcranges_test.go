package linode

import (
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestLowestFreeAgreesWithAScan(t *testing.T) {
	prefixes := func(least, most int) *rapid.Generator[netip.Prefix] {
		return rapid.Custom(func(t *rapid.T) netip.Prefix {
			ip := netip.AddrFrom4([4]byte{255, 255, 255, rapid.Byte().Draw(t, "host")})
			return netip.PrefixFrom(ip, rapid.IntRange(least, most).Draw(t, "bits")).Masked()
		})
	}
	rapid.Check(t, func(t *rapid.T) {
		pool, used := prefixes(24, 30).Draw(t, "pool"), rapid.SliceOf(prefixes(26, 32)).Draw(t, "used")
		var want netip.Prefix
		for ip := pool.Addr(); pool.Contains(ip) && !want.IsValid(); ip = ip.Next() {
			if p := netip.PrefixFrom(ip, 30).Masked(); !slices.ContainsFunc(used, p.Overlaps) {
				want = p
			}
		}
		if got, ok := lowestFree(pool, used); ok != want.IsValid() || ok && got != want {
			t.Fatalf("got %s, %t; want %s", got, ok, want)
		}
	})
}
