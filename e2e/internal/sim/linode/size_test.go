package linode_test

import (
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

func BenchmarkBalancer(b *testing.B) {
	simtest.AtSizes(b, func(b *testing.B, env *simtest.Env, _ int) func(string) {
		f := startIn(b, env, linode.Options{})
		return func(name string) {
			options := web(f.a, f.b)
			options.Label = &name
			equal(b, "nodes", len(f.nodes(f.create(options))), 2)
		}
	})
}
