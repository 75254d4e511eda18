package programs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// lock lets one process at a time install into the cache. The kernel frees the lock if that process dies.
func (f Finder) lock(ctx context.Context) (unlock func(), err error) {
	if err := os.MkdirAll(f.Cache, 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(f.Cache, "lock"), os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return nil, err
	}
	announce := sync.OnceFunc(func() {
		fmt.Fprintln(f.Progress, "Waiting for another process that is installing the Kubernetes programs")
	})
	err = wait.Poll{Every: 100 * time.Millisecond}.For(ctx, func() error {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if errors.Is(err, syscall.EWOULDBLOCK) {
			announce()
		} else if err != nil {
			return wait.Abort(err)
		}
		return err
	})
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() { _ = file.Close() }, nil
}
