package geo

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/maxmind/mmdbwriter"
	mmdb "github.com/maxmind/mmdbwriter/mmdbtype"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func file(t testing.TB, ipVersion int, records map[string]mmdb.Map) []byte {
	t.Helper()
	// As some real files, it has no description.
	tree, err := mmdbwriter.New(
		mmdbwriter.Options{DatabaseType: "Test", IncludeReservedNetworks: true, IPVersion: ipVersion})
	must(t, err)
	for cidr, record := range records {
		_, network, err := net.ParseCIDR(cidr)
		must(t, err)
		must(t, tree.Insert(network, record))
	}
	var out bytes.Buffer
	_, err = tree.WriteTo(&out)
	must(t, err)
	return out.Bytes()
}

func city(latitude, longitude float64) mmdb.Map {
	return mmdb.Map{"location": mmdb.Map{"latitude": mmdb.Float64(latitude), "longitude": mmdb.Float64(longitude)}}
}

func locate(l *Locator, addr string) string {
	client, scope := l.Locate(netip.MustParseAddr(addr))
	if !client.At.Known() {
		return fmt.Sprintf("%s/%d", client.Region, scope)
	}
	latitude, longitude := client.At.Degrees()
	return fmt.Sprintf("%.0f,%.0f/%d", latitude, longitude, scope)
}

func TestDistance(t *testing.T) {
	boston, galway := At(42.36, -71.06), At(53.27, -9.05)
	if d := boston.Distance(galway); math.Abs(d-4630) > 20 {
		t.Errorf("Boston is %.0f km from Galway", d)
	}
	if d := At(0, 179.5).Distance(At(0, -179.5)); math.Abs(d-111) > 1 {
		t.Errorf("a degree across the date line is %.0f km", d)
	}
	if !(boston.Distance(boston) < 0.01) || !math.IsInf(boston.Distance(Point{}), 1) || !At(0, 0).Known() {
		t.Error("a point is away from itself, or an unknown one is near")
	}
}

func TestLayouts(t *testing.T) {
	ireland := fmt.Sprintf("%.0f,%.0f/24", countries["IE"][0], countries["IE"][1])
	nowhere := city(0, 0)
	nowhere["country"] = mmdb.Map{"iso_code": mmdb.String("IE")}
	for name, tc := range map[string]struct {
		record mmdb.Map
		want   string
	}{
		"nested city":      {city(42.4, -71.1), "42,-71/24"},
		"flat city":        {mmdb.Map{"latitude": mmdb.Float32(42.4), "longitude": mmdb.Float32(-71.1)}, "42,-71/24"},
		"nested country":   {mmdb.Map{"country": mmdb.Map{"iso_code": mmdb.String("IE")}}, ireland},
		"flat country":     {mmdb.Map{"country": mmdb.String("Ireland"), "country_code": mmdb.String("IE")}, ireland},
		"numbers as text":  {mmdb.Map{"country": mmdb.String("IE"), "latitude": mmdb.String("1.5")}, ireland},
		"0,0 for unknown":  {nowhere, ireland},
		"unknown country":  {mmdb.Map{"country_code": mmdb.String("EU")}, "/24"},
		"not on the globe": {city(42, math.NaN()), "/24"},
	} {
		var l Locator
		must(t, l.Load(file(t, 6, map[string]mmdb.Map{"192.0.2.0/24": tc.record, "2001:db8::/32": city(1, 2)})))
		if got := locate(&l, "192.0.2.1") + " " + locate(&l, "2001:db8::1"); got != tc.want+" 1,2/32" {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}

func TestFilesAsDownloaded(t *testing.T) {
	plain := file(t, 4, map[string]mmdb.Map{"192.0.2.0/24": city(1, 2)})
	zip := func(b []byte) []byte {
		var out bytes.Buffer
		w := gzip.NewWriter(&out)
		_, err := w.Write(b)
		must(t, err)
		must(t, w.Close())
		return out.Bytes()
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, entry := range [][2]string{{"d/LICENSE.txt", "x"}, {"d/._City.mmdb", "x"}, {"d/City.mmdb", string(plain)}} {
		must(t, w.WriteHeader(&tar.Header{Name: entry[0], Size: int64(len(entry[1]))}))
		_, err := w.Write([]byte(entry[1]))
		must(t, err)
	}
	must(t, w.Close())

	var l *Locator
	for _, good := range [][]byte{plain, zip(plain), zip(archive.Bytes())} {
		l = new(Locator)
		must(t, l.Load(good))
		if got := locate(l, "192.0.2.1") + " " + locate(l, "2001:db8::1"); got != "1,2/24 /1" {
			t.Errorf("got %s", got)
		}
	}

	damaged := bytes.Clone(plain)
	copy(damaged[6:], bytes.Repeat([]byte{0xff}, 6))
	asn := file(t, 4, map[string]mmdb.Map{"192.0.2.0/24": {"autonomous_system_number": mmdb.Uint32(64500)}})
	for i, bad := range []struct {
		file []byte
		want string
	}{
		{nil, "MMDB"}, {[]byte("<html>"), "MMDB"}, {plain[:len(plain)/2], "MMDB"}, {damaged, "MMDB"},
		{zip(plain)[:50], "unpack"}, {asn, "city or country"},
	} {
		if err := l.Load(bad.file); err == nil || !strings.Contains(err.Error(), bad.want) {
			t.Errorf("file %d: got %v, want %q", i, err, bad.want)
		}
		if got := locate(l, "192.0.2.1"); got != "1,2/24" {
			t.Fatalf("file %d replaced the good one: %s", i, got)
		}
	}
}

func TestRangesWinAndNarrowTheScope(t *testing.T) {
	var l Locator
	if l.Ready() {
		t.Error("ready with nothing to place clients by")
	}
	l.Map(netip.MustParsePrefix("10.1.0.0/16"), Client{Region: "site"})
	l.Map(netip.MustParsePrefix("10.1.1.0/24"), Client{Region: "room"})
	must(t, l.Load(file(t, 6, map[string]mmdb.Map{"10.0.0.0/8": city(1, 2)})))
	for addr, want := range map[string]string{
		"10.1.1.1": "room/24", "10.1.0.1": "site/24", "10.1.200.1": "site/17", "10.0.0.1": "1,2/16",
		"10.200.0.1": "1,2/9", "11.0.0.1": "/8", "200.0.0.1": "/1",
	} {
		if got := locate(&l, addr); got != want {
			t.Errorf("%s: got %s, want %s", addr, got, want)
		}
	}
}

// A resolver gives an answer to everyone in its scope, and scopes must not overlap.
func TestEveryAddressInAScopeIsPlacedAlike(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	addr := func(i int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}) }
	for range 20 {
		var l Locator
		records := map[string]mmdb.Map{}
		for i := range 6 {
			l.Map(netip.PrefixFrom(addr(r.IntN(1024)), 23+r.IntN(10)).Masked(), Client{Region: fmt.Sprint(i)})
			records[netip.PrefixFrom(addr(i<<7), 25+r.IntN(4)).String()] = city(float64(i+1), 0)
		}
		must(t, l.Load(file(t, 6, records)))
		for i := range 1024 {
			_, scope := l.Locate(addr(i))
			first := netip.PrefixFrom(addr(i), scope).Masked().Addr()
			if got, want := locate(&l, addr(i).String()), locate(&l, first.String()); got != want {
				t.Fatalf("%s is %s, but %s is %s", addr(i), got, first, want)
			}
		}
	}
}

func TestDecodedPlaces(t *testing.T) {
	var l Locator
	must(t, l.Load(file(t, 6, map[string]mmdb.Map{"192.0.2.0/24": city(1, 2)})))
	client, d := netip.MustParseAddr("192.0.2.1"), l.database.Load()
	offset := d.Lookup(client).Offset()
	d.decoded[offset%decodedSlots].Store(&decoded{offset + decodedSlots, At(3, 4)})
	if got := locate(&l, "192.0.2.1"); got != "1,2/24" {
		t.Errorf("with another record in its slot, the client is at %s", got)
	}
	if n := testing.AllocsPerRun(100, func() { l.Locate(client) }); n > 0 {
		t.Errorf("a known place takes %v allocations", n)
	}
	must(t, l.Load(file(t, 6, map[string]mmdb.Map{"192.0.2.0/24": city(5, 6)})))
	if got := locate(&l, "192.0.2.1"); got != "5,6/24" {
		t.Errorf("after a reload, the client is at %s", got)
	}
}

func BenchmarkLocate(b *testing.B) {
	var l Locator
	must(b, l.Load(file(b, 6, map[string]mmdb.Map{"192.0.2.0/24": city(1, 2)})))
	for client := netip.MustParseAddr("192.0.2.1"); b.Loop(); {
		l.Locate(client)
	}
}
