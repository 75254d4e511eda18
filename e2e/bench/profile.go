package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/pprof"
	"sync"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// profiling writes spanlb's CPU profiles, in slices that `go tool pprof` can
// merge, until stop is called, and then a heap profile and the simulators' CPU profile.
func (c *cluster) profiling(ctx context.Context, name string) (stop func()) {
	if !c.profile {
		return func() {}
	}
	stopOwn := c.profileSimulators(name)
	var fetching sync.WaitGroup
	wanted, cancel := context.WithCancel(ctx)
	fetching.Go(func() {
		for i := 0; wanted.Err() == nil; i++ {
			if c.fetchProfile(ctx, "profile?seconds=5", fmt.Sprintf("%s-cpu-%d.pprof", name, i)) != nil {
				_ = wait.Sleep(wanted, 50*time.Millisecond) // spanlb does not listen yet
			}
		}
	})
	return func() {
		stopOwn()
		cancel()
		fetching.Wait()
		if err := c.fetchProfile(ctx, "heap", name+"-heap.pprof"); err != nil {
			c.logf("no heap profile: %v", err)
		}
	}
}

func (c *cluster) profileSimulators(name string) (stop func()) {
	var profile bytes.Buffer
	err := pprof.StartCPUProfile(&profile)
	return func() {
		pprof.StopCPUProfile()
		file := filepath.Join(c.Dir, "simulators-"+name+".pprof")
		if err := errors.Join(err, os.WriteFile(file, profile.Bytes(), 0o600)); err != nil {
			c.logf("no profile of the simulators: %v", err)
		}
	}
}

func (c *cluster) fetchProfile(ctx context.Context, which, file string) error {
	body, err := sandbox.Fetch(ctx, "http://"+c.pprof+"/debug/pprof/"+which)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(c.Dir, file), []byte(body), 0o600)
}
