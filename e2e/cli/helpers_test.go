package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// shell is a sandbox with no traffic and no garbage collector, and the environment in which a user
// runs commands against it.
type shell struct {
	*sandbox.Sandbox
	binary string
	env    []string
}

func start(t *testing.T, nodes ...sandbox.Node) *shell {
	t.Helper()
	return startWith(t, nil, nodes...)
}

// startWith gives the controller further arguments.
func startWith(t *testing.T, args []string, nodes ...sandbox.Node) *shell {
	t.Helper()
	s := sandbox.ForTest(t, sandbox.Options{
		Nodes: nodes, NoPods: true,
		Args: append([]string{"--resync=2s", "--dns-nameservers=ns1.example.com"}, args...),
	})
	binary, err := sandbox.BuildController()
	must.OK(t, err)

	wait.Eventually(t, func() error {
		return s.Client.Get(t.Context(), client.ObjectKey{Namespace: sandbox.Namespace, Name: "spanlb-config"},
			&corev1.ConfigMap{})
	})
	return &shell{s, binary, append(s.Controller.Env(), "KUBECONFIG="+s.Kubeconfig, "HOME="+t.TempDir())}
}

func (s *shell) command(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), s.binary, args...)
	cmd.Env = s.env
	return cmd
}

type result struct {
	out, err string
	code     int
}

func (s *shell) run(t *testing.T, stdin string, args ...string) result {
	t.Helper()
	var out, stderr strings.Builder
	cmd := s.command(t, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &out, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		must.OK(t, err)
	}
	return result{out.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// has checks the exit code, and that the output contains the phrases. Runs of white space count as one space.
func (r result) has(code int, phrases ...string) error {
	text := strings.Join(strings.Fields(r.out+" "+r.err), " ")
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			return fmt.Errorf("no %q in\n%s%s", phrase, r.out, r.err)
		}
	}
	if r.code != code {
		return fmt.Errorf("exit code %d, want %d:\n%s%s", r.code, code, r.out, r.err)
	}
	return nil
}

func decode[T any](t *testing.T, r result) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(r.out), &value); err != nil {
		t.Fatalf("%v in\n%s%s", err, r.out, r.err)
	}
	return value
}

// awaitOutput waits until a command succeeds with all the phrases.
func (s *shell) awaitOutput(t *testing.T, line string, phrases ...string) {
	t.Helper()
	var r result
	wait.Eventually(t, func() error {
		r = s.run(t, "", strings.Fields(line)...)
		return r.has(0, phrases...)
	})
	t.Logf("$ spanlb %s\n%s", line, r.out)
}

func (s *shell) apply(t *testing.T, manifests ...string) {
	t.Helper()
	must.OK(t, s.Apply(t.Context(), strings.Join(manifests, "")))
}

func (s *shell) ready(t *testing.T, name string) {
	t.Helper()
	wait.Eventually(t, func() error {
		_, err := s.ReadyService(t.Context(), "default", name)
		return err
	})
}

// user returns a kubeconfig that may only read the given resources.
func (s *shell) user(t *testing.T, name, resources string) string {
	t.Helper()
	path, err := s.NewUser(t.Context(), name,
		"{apiGroups: ['*'], verbs: [get, list, watch], resources: ["+resources+"]}")
	must.OK(t, err)
	return path
}

func service(name, spec string, annotations ...string) string {
	return build.ServiceYAML("", name, "ports: [{port: 8080}], "+spec, annotations...)
}

// webPod puts the Pod of a Service on a node.
func (s *shell) webPod(t *testing.T, service, node string) {
	t.Helper()
	svc := build.ServiceRef("default", service)
	svc.Spec.Ports = []corev1.ServicePort{{Port: 8080}}
	slice := build.EndpointSlice(svc, build.Endpoint(8, node, build.Ready))
	// An endpoint without conditions counts as ready.
	slice.Endpoints[0].Conditions = discoveryv1.EndpointConditions{}
	must.OK(t, s.Client.Create(t.Context(), build.Pod("default", "web", node)))
	must.OK(t, s.Client.Create(t.Context(), slice))
}

func (s *shell) setHetznerToken(t *testing.T, token string) {
	t.Helper()
	s.apply(t, build.YAML("v1", "Secret", "hetzner", "namespace: "+sandbox.Namespace, "stringData: {token: "+token+"}"))
}

var (
	nbg     = sandbox.Node{Name: "nbg-a", Provider: "hetzner", Region: "nbg1"}
	fsn     = sandbox.Node{Name: "fsn-a", Provider: "hetzner", Region: "fsn1"}
	newark  = sandbox.Node{Name: "newark-a", Provider: "linode", Region: "us-east"}
	ireland = sandbox.Node{Name: "ireland-a", Provider: "aws", Region: "eu-west-1"}
	iowa    = sandbox.Node{Name: "iowa-a", Provider: "gcp", Region: "us-central1"}
	tokyo   = sandbox.Node{Name: "tokyo-a", Provider: "azure", Region: "japaneast"}

	wrongToken = strings.Repeat("wrong123", 8)
)
