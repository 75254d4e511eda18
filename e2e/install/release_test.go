//go:build interop

package install

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/demo"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/programs"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
)

const version = "v0.0.0-test"

// buildRelease runs a release target for this machine, and changes the working directory to the
// folder that has the result.
func buildRelease(t *testing.T, target string) string {
	dist := t.TempDir()
	makeRelease(t, target, "DIST="+dist, "VERSION="+version, "PLATFORMS=linux/"+runtime.GOARCH)
	must.OK(t, os.RemoveAll(filepath.Join(dist, "build")))
	t.Chdir(dist)
	return dist
}

func wantVersion(t *testing.T, command ...string) {
	t.Helper()
	if out := run(t, command[0], append(command[1:], "--version")...); !strings.Contains(out, version) {
		t.Errorf("%v says %q, want %s", command, out, version)
	}
}

func wantNotices(t *testing.T, dir string) {
	t.Helper()
	if !strings.Contains(must.Read(t, filepath.Join(dir, "THIRD-PARTY-NOTICES")), "==== github.com/miekg/dns ") {
		t.Errorf("%s lacks the linked modules' licences", dir)
	}
}

func TestArchive(t *testing.T) {
	dist := buildRelease(t, "dist")
	run(t, "sha256sum", "--check", "--strict", "checksums.txt")
	run(t, "tar", "-xzf", "spanlb_"+version+"_linux_"+runtime.GOARCH+".tar.gz")
	binary := filepath.Join(dist, "spanlb")
	wantVersion(t, binary)
	wantNotices(t, dist)
	t.Setenv("PATH", dist+":"+os.Getenv("PATH"))
	paths, err := programs.Finder{}.Find(t.Context(), programs.Kubectl)
	must.OK(t, err)
	wantVersion(t, paths[programs.Kubectl], "spanlb")

	s := sandbox.ForTest(t, sandbox.Options{Nodes: demo.Nodes(), Command: []string{binary}})
	must.OK(t, demo.Run(t.Context(), s, t.Output()))
}

func TestImage(t *testing.T) {
	root := filepath.Join(buildRelease(t, "image"), "root")
	// skopeo checks each digest as it copies.
	run(t, "skopeo", "--insecure-policy", "copy", "oci-archive:spanlb-image.tar:"+version, "dir:image")
	var manifest struct{ Layers []struct{ Digest string } }
	must.OK(t, json.Unmarshal([]byte(must.Read(t, "image/manifest.json")), &manifest))
	must.OK(t, os.Mkdir(root, 0o755))
	for _, layer := range manifest.Layers {
		run(t, "tar", "-C", root, "-xzf", "image/"+strings.TrimPrefix(layer.Digest, "sha256:"))
	}
	var image struct {
		Config struct {
			User       string
			Entrypoint []string
		}
	}
	must.OK(t, json.Unmarshal([]byte(run(t, "skopeo", "inspect", "--config", "dir:image")), &image))
	if image.Config.User != "65532:65532" ||
		!strings.Contains(must.Read(t, root+"/etc/ssl/certs/ca-certificates.crt"), "BEGIN CERTIFICATE") {
		t.Errorf("the image runs as %q, or has no CA certificates", image.Config.User)
	}

	wantNotices(t, root)

	// The process sees only the image's files, and has no capability.
	command := append([]string{"unshare", "--map-user=65532", "--map-group=65532", "--root=" + root},
		image.Config.Entrypoint...)
	wantVersion(t, command...)
	s := sandbox.ForTest(t, sandbox.Options{Nodes: demo.Nodes(), Command: command, NoController: true})
	// The demo also runs `ui` and `history`, which look for the kubeconfig at the sandbox's own path.
	kubeconfig := filepath.Join(root, s.Kubeconfig)
	must.OK(t, os.MkdirAll(filepath.Dir(kubeconfig), 0o755))
	must.OK(t, os.WriteFile(kubeconfig, []byte(must.Read(t, s.Kubeconfig)), 0o600))
	must.OK(t, s.Controller.Start(t.Context()))
	must.OK(t, demo.Run(t.Context(), s, t.Output()))
}
