package azure_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/sim/azure"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

// BenchmarkBalancer fills one region after another with 200, since a security group has room for few more.
func BenchmarkBalancer(b *testing.B) {
	simtest.AtSizes(b, func(b *testing.B, env *simtest.Env, _ int) func(string) {
		a, made := startIn(b, env, azure.Options{Limits: azure.NoRateLimits()}), 0
		return func(name string) {
			there := azure.Regions()[made/200]
			own := strings.NewReplacer(region, there, "/web", "/"+name, "30080", fmt.Sprint(30000+made),
				`"priority":500`, fmt.Sprint(`"priority":`, 500+made%200)).Replace
			node := a.AddServer(a.cloud, name, there)
			for _, write := range [][2]string{
				{webIP, standardIP}, {web, balancer()}, {group + "/securityRules/web", securityRule()},
				{pool, members(node.PrivateIPv4)},
			} {
				started := a.do("PUT", own(write[0]), own(write[1]))
				if started.status >= 300 {
					b.Fatal(started.body)
				}
				// A pause between polls would take longer than the write.
				for status := "InProgress"; status == "InProgress"; {
					status = a.get(started.header.Get("Azure-AsyncOperation")).field("status")
				}
			}
			made++
		}
	})
}
