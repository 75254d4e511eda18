package install

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
)

const (
	checkout = "../.."
	chart    = checkout + "/deploy/chart"
	examples = checkout + "/deploy/examples"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

// file writes a temporary file and returns its path.
func file(t *testing.T, text string) string {
	t.Helper()
	return must.Write(t, t.TempDir(), "file.yaml", text)
}

// tool prepares a program that sees none of the user's clusters.
func tool(t *testing.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	must.Program(t, name, "install it (helm is conda-forge's kubernetes-helm, promtool is in Debian's prometheus)")
	cmd := exec.CommandContext(t.Context(), name, args...)
	for _, v := range os.Environ() {
		// An outer make would pass its own variables on.
		if !strings.HasPrefix(v, "HELM_") && !strings.HasPrefix(v, "MAKE") {
			cmd.Env = append(cmd.Env, v)
		}
	}
	cache := t.TempDir()
	cmd.Env = append(cmd.Env, "KUBECONFIG="+os.DevNull, "KUBECACHEDIR="+cache, "HELM_CACHE_HOME="+cache,
		"HELM_CONFIG_HOME="+cache, "HELM_DATA_HOME="+cache)
	return cmd
}

func output(cmd *exec.Cmd) (string, error) {
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s: %w\n%s%s", cmd, err, out, exit.Stderr)
	}
	return string(out), err
}

func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := output(tool(t, name, args...))
	must.OK(t, err)
	return out
}

func makeRelease(t *testing.T, args ...string) {
	t.Helper()
	run(t, "make", append([]string{"-C", checkout, "-f", "deploy/release.mk"}, args...)...)
}

// objects parses manifests into a map by "Kind/name".
func objects(t *testing.T, manifests string) map[string]unstructured.Unstructured {
	t.Helper()
	all := map[string]unstructured.Unstructured{}
	for documents := yaml.NewYAMLOrJSONDecoder(strings.NewReader(manifests), 4096); ; {
		var object unstructured.Unstructured
		err := documents.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return all
		}
		if must.OK(t, err); len(object.Object) > 0 {
			all[object.GetKind()+"/"+object.GetName()] = object
		}
	}
}
