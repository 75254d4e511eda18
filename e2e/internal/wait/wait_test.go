package wait

import (
	"context"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func TestPoll(t *testing.T) {
	poll := Poll{Every: time.Second, Timeout: 3500 * time.Millisecond}
	slowing := Poll{Every: time.Second, Factor: 2, Timeout: 10 * time.Second}
	never := func(n int) error { return That(false, "state %d", n) }
	for _, c := range []struct {
		poll  Poll
		check func(n int) error
		want  string
	}{
		{poll, func(int) error { return nil }, "0s: <nil>"},
		{poll, func(n int) error { return That(n == 3, "too early") }, "2s: <nil>"},
		{poll, never, "3.5s: state 4 (context deadline exceeded)"},
		{slowing, never, "10s: state 4 (context deadline exceeded)"},
		{poll, func(int) error { return Abort(io.EOF) }, "0s: EOF"},
		{poll, func(int) error {
			return poll.For(context.Background(), func() error { return Abort(io.EOF) })
		}, "3.5s: EOF (context deadline exceeded)"},
	} {
		synctest.Test(t, func(t *testing.T) {
			began, n := time.Now(), 0
			err := c.poll.For(t.Context(), func() error { n++; return c.check(n) })
			if got := fmt.Sprintf("%s: %v", time.Since(began), err); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
