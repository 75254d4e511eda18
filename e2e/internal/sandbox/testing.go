package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/netns"
	"github.com/spanlb/spanlb/e2e/internal/pod"
	"github.com/spanlb/spanlb/e2e/internal/process"
	"github.com/spanlb/spanlb/e2e/internal/programs"
)

// binaryVariable names a spanlb binary to use instead of building one.
const binaryVariable = "SPANLB_BINARY"

// Tests is a [testing.M].
type Tests interface{ Run() int }

// buildDir is set by PrepareBuild.
var buildDir string

// PrepareBuild gives [BuildController] a folder for the binary, until remove is called.
func PrepareBuild() (remove func(), err error) {
	buildDir, err = os.MkdirTemp("", "spanlb-build-")
	return func() { _ = os.RemoveAll(buildDir) }, err
}

// Main is a TestMain. It calls [PrepareBuild], and silences controller-runtime's global logger.
func Main(m Tests) {
	log.SetLogger(logr.Discard())
	remove, err := PrepareBuild()
	exitOn(err)
	code := m.Run()
	remove()
	os.Exit(code)
}

// MainIsolated is the TestMain for [Options.Netns]. The tests run in network
// namespaces with no way out, and this test binary also serves as the Pods.
func MainIsolated(m Tests) {
	if len(os.Args) == 3 && os.Args[1] == pod.Subcommand {
		exitOn(pod.Main(os.Args[2]))
		os.Exit(0)
	}
	exitOn(Isolate(context.Background()))
	Main(m)
}

// Isolate installs the Kubernetes programs, which needs the real network, and then calls [netns.Isolate].
func Isolate(ctx context.Context) error {
	if _, err := (programs.Finder{}).Folder(ctx); err != nil {
		return err
	}
	return netns.Isolate()
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// BuildController returns the path of a spanlb binary: $SPANLB_BINARY, or else
// one that is built from this checkout, once for each process. It needs [Main].
func BuildController() (string, error) { return buildOnce() }

var buildOnce = sync.OnceValues(func() (string, error) {
	if binary := os.Getenv(binaryVariable); binary != "" {
		return filepath.Abs(binary)
	}
	if buildDir == "" {
		return "", errors.New("nowhere to build spanlb: call sandbox.Main from TestMain, or set " + binaryVariable)
	}
	binary := filepath.Join(buildDir, "spanlb")
	// Leaving out DWARF halves the time to link.
	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-o", binary,
		"github.com/spanlb/spanlb/cmd/spanlb")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build spanlb: %w\n%s", err, out)
	}
	return binary, nil
})

// ForTest starts a sandbox that stops when the test ends. A failed test shows
// the end of each controller's log. Set [Options.Dir] to keep the logs.
func ForTest(t testing.TB, opts Options) *Sandbox {
	t.Helper()
	s, err := Start(t.Context(), opts)
	must.OK(t, err)
	t.Cleanup(func() {
		defer s.Stop()
		if t.Failed() {
			s.showLogs(t)
		}
	})
	return s
}

func (s *Sandbox) showLogs(t testing.TB) {
	t.Logf("sandbox.log:\n%s", process.Tail(s.file("sandbox.log")))
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.replicas {
		if c.Process() != nil {
			t.Logf("%s:\n%s", filepath.Base(c.LogFile), process.Tail(c.LogFile))
		}
	}
}
