package providers_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spanlb/spanlb/providers"
)

var (
	table providers.Table
	_     = providers.Declare(&table, providers.Bool(), providers.Declaration{Key: "bool"})
	count = providers.Declare(&table, providers.Int(1, 5), providers.Declaration{Key: "int", Default: "3"})
	_     = providers.Declare(&table, providers.Seconds(time.Second, time.Hour), providers.Declaration{Key: "seconds"})
	_     = providers.Declare(&table, providers.Enum("tcp", "HTTP"), providers.Declaration{Key: "enum"})
	_     = providers.Declare(&table, providers.List(providers.CIDR()), providers.Declaration{Key: "ranges"})
	_     = providers.Declare(&table, providers.Map(), providers.Declaration{Key: "map"})
	ports = providers.Declare(&table, providers.Text(8), providers.Declaration{Key: "port-<port>"})
	_     = providers.Declare(&table, providers.Bool(),
		providers.Declaration{Key: "port-old", Unsupported: "the API dropped it"})
)

func TestValuesAsPeopleTypeThem(t *testing.T) {
	for _, tc := range [][3]string{
		{"bool", " True\n", "true"},
		{"bool", "OFF", "false"},
		{"seconds", "90", "1m30s"},
		{"enum", "http", "HTTP"},
		{"ranges", " 10.1.2.3/8 , 192.0.2.1,\r\n2001:DB8::/32, ", "10.0.0.0/8,192.0.2.1/32,2001:db8::/32"},
		{"map", "b = 2, a=x=y,", "a=x=y,b=2"},
	} {
		if options, _, faults := table.Parse(map[string]string{tc[0]: tc[1]}); options[tc[0]] != tc[2] {
			t.Errorf("%s: %q reads as %q (%v); want %q", tc[0], tc[1], options[tc[0]], faults, tc[2])
		}
	}
}

func TestBadValuesNameKeyValueAndWhatIsAllowed(t *testing.T) {
	for _, tc := range [][3]string{
		{"bool", "ture", `bool: bad value "ture": not a boolean; want true or false`},
		{"int", "6", "want a whole number from 1 to 5"},
		{"seconds", "1500ms", "not whole seconds"},
		{"enum", "udp", "want one of tcp, HTTP"},
		{"ranges", "10.0.0.0/8, 10.0.0/8", `"10.0.0/8": not a CIDR`},
		{"ranges", strings.Repeat("::1,", 2049), "more than 2048 items"},
		{"ranges", strings.Repeat(" ", 70000), "the limit is 65536"},
		{"map", "a=1,a=2", "two values"},
		{"port-80", "a\x00b", "control character"},
		{"port-old", "true", "is not supported: the API dropped it"},
	} {
		options, _, faults := table.Parse(map[string]string{tc[0]: tc[1]})
		if len(options) != 0 || len(faults) != 1 || !strings.Contains(faults[0].Message, tc[2]) ||
			len(faults[0].Message) > 500 {
			t.Errorf("%s: got %v and %v; want a short fault with %q", tc[0], options, faults, tc[2])
		}
	}
}

func TestAccess(t *testing.T) {
	options, unknown, _ := table.Parse(map[string]string{"port-80": "a", "port-443": "b", "port-": "c", "other": "d"})
	if !slices.Equal(unknown, []string{"other", "port-"}) {
		t.Errorf("unknown are %q", unknown)
	}
	if got := fmt.Sprint(ports.All(options)); got != "map[443:b 80:a]" {
		t.Errorf("the ports are %s", got)
	}
	if n, set := count.Lookup(options); n != 3 || set {
		t.Errorf("an absent key gives %d, %t; want its default", n, set)
	}
}

func TestStrayErrorsStayOutOfStatus(t *testing.T) {
	stray := errors.New("GET https://api.example.com/?token=secret failed")
	if e := providers.AsError(stray); e.Kind != providers.KindRetry || strings.Contains(e.Message, "secret") ||
		!errors.Is(e, stray) {
		t.Errorf("got %+v", e)
	}
}
