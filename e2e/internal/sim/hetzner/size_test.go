package hetzner_test

import (
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

func BenchmarkBalancer(b *testing.B) {
	simtest.AtSizes(b, func(b *testing.B, env *simtest.Env, _ int) func(string) {
		f := startIn(b, env, hetzner.Options{Quota: 1e6, RateLimit: 1e6})
		return func(name string) {
			made, _, err := f.api.LoadBalancer.Create(b.Context(), basic(name))
			f.check(err)
			f.get(made.LoadBalancer)
			f.check(errorOf(f.api.LoadBalancer.GetByName(b.Context(), name)))
		}
	})
}
