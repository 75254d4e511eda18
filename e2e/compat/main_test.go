//go:build compat

package compat

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/spanlb/spanlb/e2e/internal/must"
)

// releasedCommit is the last release. Move it with each new one.
const releasedCommit = "31bc704153227647676c3989242d5e0100b9fc85"

// version is a source tree, with both programs built into its bin.
type version string

var released, current version

func (v version) path(parts ...string) string {
	return filepath.Join(string(v), filepath.Join(parts...))
}

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	if err := prepare(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
}

func prepare() error {
	root, err := filepath.Abs("../..")
	cache, cacheErr := os.UserCacheDir()
	if err = errors.Join(err, cacheErr); err != nil {
		return err
	}
	// The same folder each time lets Go's build cache serve the next run.
	current, released = version(root), version(filepath.Join(cache, "spanlb", "released-"+releasedCommit))
	if _, err := current.run("git", "cat-file", "-e", releasedCommit+"^{commit}"); err != nil {
		return fmt.Errorf("this checkout lacks the released commit %s, so there is nothing to compare with: "+
			"clone the repository with its history, or run `git fetch --unshallow`", releasedCommit)
	}
	if err := errors.Join(os.RemoveAll(released.path()), os.MkdirAll(released.path(), 0o755)); err != nil {
		return err
	}
	if _, err := current.run("git", "archive", "--output", released.path("source.tar"), releasedCommit); err != nil {
		return err
	}
	if _, err := released.run("tar", "-xf", "source.tar"); err != nil {
		return err
	}
	_, err = released.run("go", "build", "-buildvcs=false", "-ldflags=-w", "-o", "bin/", "./cmd/...")
	return err
}

// run runs a program in the tree, where it sees none of the user's clusters.
func (v version) run(program string, args ...string) (string, error) {
	cmd := exec.Command(program, args...)
	// This proxy's port is closed, so no cloud can be reached. Go and git keep the user's environment.
	if cmd.Dir = v.path(); program != "go" && program != "git" {
		cmd.Env = []string{
			"PATH=" + os.Getenv("PATH"), "HOME=" + released.path("home"), "AWS_EC2_METADATA_DISABLED=true",
			"HTTPS_PROXY=http://127.0.0.1:0",
		}
	}
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return string(out), err
}

func (v version) mustRun(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := v.run(program, args...)
	must.OK(t, err)
	return out
}
