package gcp_test

import (
	"strings"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/sim/gcp"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

func BenchmarkBalancer(b *testing.B) {
	simtest.AtSizes(b, func(b *testing.B, env *simtest.Env, _ int) func(string) {
		options := instant
		options.Limits = gcp.RaisedLimits(1e6)
		f := serve(b, env, gcp.New(env.World, options))
		return func(name string) {
			own := strings.NewReplacer("web", name).Replace
			f.create(own(check), checkFields)
			f.create(own(group), groupFields)
			f.do("POST", own(group)+"/attachNetworkEndpoints", bothVMs)
			f.create(own(service), own(serviceFields))
			f.create(own(address), "")
			vip := f.get(own(address)).Address
			f.create(own(clients), `"destinationRanges":["`+vip+`"],"allowed":[{"IPProtocol":"tcp","ports":["80"]}]`)
			f.create(own(rule), own(toService+`"IPAddress":"web","ports":["80"]`))
			f.do("POST", own(service)+"/getHealth", `{"group":"`+gcp.Link(own(group))+`"}`)
			equal(b, f.get(region+"/forwardingRules?filter=name="+name).names(), name)
		}
	})
}
