package tabletest_test

import (
	"testing"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/tabletest"
)

type recorder struct {
	testing.TB
	failed bool
}

func (r *recorder) Errorf(string, ...any) { r.failed = true }

func TestCheck(t *testing.T) {
	var sound providers.Table
	providers.Declare(&sound, providers.List(providers.CIDR()),
		providers.Declaration{Key: "port-<port>", Help: "Ranges."})
	growing, helpless := sound[0], sound[0]
	growing.Clean = func(s string) (string, error) { return s + "x", nil }
	helpless.Help = ""
	for name, table := range map[string]providers.Table{
		"": sound, "not idempotent": {growing}, "no help": {helpless}, "twice": {sound[0], sound[0]},
	} {
		r := &recorder{TB: t}
		if tabletest.Check(r, table); r.failed != (name != "") {
			t.Errorf("table %q: failed is %t", name, r.failed)
		}
	}
}
