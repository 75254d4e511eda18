package simtest

import (
	"fmt"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

// AtSizes times what a client does for one more balancer, in a cloud that has 400 and in one that has
// 4,000. start makes the cloud, in a world with no traffic and no delays to speak of. Give -benchtime a count,
// such as 200x, so that the cloud stays near its size.
func AtSizes(b *testing.B, start func(b *testing.B, env *Env, size int) (add func(name string))) {
	for _, size := range []int{400, 4000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			add := start(b, NewWith(b, sim.Options{NoTraffic: true, TimeScale: 1e-9}), size)
			for n := range size {
				add(fmt.Sprint("lb", n))
			}
			for n := size; b.Loop(); n++ {
				add(fmt.Sprint("lb", n))
			}
		})
	}
}
