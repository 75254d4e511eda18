package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// The test binary is also the command under test.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && !strings.HasPrefix(os.Args[1], "-test.") {
		main()
		return
	}
	os.Exit(m.Run())
}

func command(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func TestDemo(t *testing.T) {
	out, err := command(t, "demo", "--exit").CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, want := range []string{"in hetzner/fsn1", "in linode/us-east", "in aws/eu-west-1",
		"web.default.c1.eu.lb.example.com", "deleted", "is still in the project, and its balancer is gone",
		"spanlb history web", "for as long as the sandbox runs: http://127.0.0.1:"} {
		if !strings.Contains(string(out), want) {
			t.Errorf("the demo does not show %q:\n%s", want, out)
		}
	}
}

func TestBadArguments(t *testing.T) {
	t.Setenv("SPANLB_SIM", "")
	for args, want := range map[string]string{
		"up somewhere":                     "go after --",
		"up --no-controller -- --linger 1": "--no-controller leaves out",
		"up --time-scale NaN":              "want 0.001 to 1000",
		"demo --latency -1s":               "cannot be negative",
		"up --dir /dev/null/x":             "not a directory",
		"reserve nbg1":                     "want PROVIDER/REGION",
		"reserve hetzner/nbg1 a,b":         "choose a name",
		"reserve hetzner/nbg1":             "then run `. DIR/env`",
	} {
		if out, err := command(t, strings.Fields(args)...).CombinedOutput(); err == nil ||
			!strings.Contains(string(out), want) {
			t.Errorf("%s: %v: %s", args, err, out)
		}
	}
}

// running is a process of `spanlb-sandbox up`.
type running struct {
	*exec.Cmd
	t     *testing.T
	dir   string
	ended chan error
}

func up(t *testing.T, args ...string) *running {
	dir := t.TempDir()
	r := &running{
		Cmd: command(t, append([]string{"up", "--dir", dir}, args...)...), t: t, dir: dir, ended: make(chan error, 1),
	}
	r.Stdout, r.Stderr = t.Output(), t.Output()
	if err := r.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		r.ended <- r.Wait()
		close(r.ended)
	}()
	t.Cleanup(func() { <-r.ended })
	eventually(t, func() error {
		if len(r.ended) > 0 {
			t.Fatalf("it ended: %v", <-r.ended)
		}
		_, err := os.Stat(filepath.Join(dir, "env"))
		return err
	})
	return r
}

func (r *running) shell(script string) string {
	r.t.Helper()
	cmd := exec.Command("sh", "-euc", ". ./env; "+script)
	cmd.Dir, cmd.Env = r.dir, []string{"HOME=" + r.dir, "PATH=" + os.Getenv("PATH")}
	out, err := cmd.CombinedOutput()
	if err != nil {
		r.t.Fatalf("%s: %v: %s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// descendants maps the process id of each child, grandchild and so on to its command line.
func descendants(pid int) map[int]string {
	all := map[int]string{}
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, stat := range stats {
		text, _ := os.ReadFile(stat)
		fields := strings.Fields(string(text[strings.LastIndex(string(text), ")")+1:]))
		if len(fields) < 2 || fields[1] != strconv.Itoa(pid) {
			continue
		}
		child, _ := strconv.Atoi(filepath.Base(filepath.Dir(stat)))
		all[child] = commandLine(child)
		maps.Copy(all, descendants(child))
	}
	return all
}

// commandLine is empty for a process that has ended.
func commandLine(pid int) string {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return strings.ReplaceAll(string(line), "\x00", " ")
}

func (r *running) endsWithAllItsProcesses(sig os.Signal, atLeast int) error {
	processes := descendants(r.Process.Pid)
	if len(processes) < atLeast {
		r.t.Errorf("want %d processes, have %v", atLeast, processes)
	}
	if err := r.Process.Signal(sig); err != nil {
		r.t.Fatal(err)
	}
	eventually(r.t, func() error {
		for pid, line := range processes {
			if line != "" && commandLine(pid) == line {
				return fmt.Errorf("left behind: %s", line)
			}
		}
		return nil
	})
	return <-r.ended
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	var last error
	_ = wait.PollUntilContextTimeout(t.Context(), 100*time.Millisecond, 5*time.Minute, true,
		func(context.Context) (bool, error) {
			last = check()
			return last == nil, nil
		})
	if last != nil {
		t.Fatal(last)
	}
}

func TestUp(t *testing.T) {
	r := up(t, "--empty", "--", "--cluster-id", "other")
	r.shell(`: $SPANLB_DNS $SPANLB_SIM $HCLOUD_ENDPOINT $HCLOUD_TOKEN $LINODE_URL $LINODE_TOKEN $AWS_ENDPOINT_URL`)
	if got := r.shell("kubectl get nodes,deployments,cloudaccounts -o name"); len(strings.Fields(got)) != 5 ||
		strings.Count(got, "cloudaccount") != 5 {
		t.Errorf("want five accounts and nothing else, got:\n%s", got)
	}

	// A controller that is killed comes back.
	for pid, line := range descendants(r.Process.Pid) {
		if strings.Contains(line, " spanlb run ") {
			if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
				t.Fatal(err)
			}
		}
	}
	const node = `{"apiVersion": "v1", "kind": "Node", "spec": {"providerID": "hcloud://1"},
		"metadata": {"name": "mine", "labels": {"topology.kubernetes.io/region": "hel1"}}}`
	got := r.shell(`echo '` + node + `' | kubectl create -f -
		kubectl create deployment web --image=nginx
		kubectl expose deployment web --port=80 --type=LoadBalancer
		kubectl wait --for=condition=spanlb.dev/Ready --timeout=3m service/web
		kubectl get service web -o yaml`)
	if !strings.Contains(got, "web.default.other.eu.lb.example.com") {
		t.Errorf("the arguments after -- did not reach spanlb:\n%s", got)
	}

	r.triesReservedAddresses()

	if err := r.endsWithAllItsProcesses(os.Interrupt, 5); err != nil {
		t.Errorf("after an interrupt: %v", err)
	}
	if _, err := os.Stat(filepath.Join(r.dir, "env")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the env file is still there: %v", err)
	}
}

// triesReservedAddresses needs the Deployment web, and a node in hel1.
func (r *running) triesReservedAddresses() {
	self, err := os.Executable()
	if err != nil {
		r.t.Fatal(err)
	}
	reserve := func(args string) string { return r.shell("'" + self + "' reserve " + args + " 2>&1 || :") }
	for args, want := range map[string]string{
		"linode/us-east":        "Made the reserved IP 127.",
		"aws/eu-west-1 shop":    "spanlb.dev/addresses=aws=shop",
		"hetzner/hel1 --ipv6":   "Made the Primary IP 2001:db8:",
		"hetzner/mars":          `unknown location "mars"`,
		"linode/mars":           `no region "mars"`,
		"aws/mars":              `no region "mars"`,
		"vultr/ams":             "use one of hetzner, linode, aws",
		"gcp/nowhere":           "no region",
		"aws/eu-west-1 --ipv6":  "only IPv4",
		"linode/us-east a-name": "have no names",
	} {
		if got := reserve(args); !strings.Contains(got, want) {
			r.t.Errorf("reserve %s: want %q in:\n%s", args, want, got)
		}
	}

	said := reserve("hetzner/hel1 web-ipv4")
	address, expose := regexp.MustCompile(`127[.\d]+`).FindString(said), regexp.MustCompile(`kubectl expose.*`)
	got := r.shell(expose.FindString(said) + ` >/dev/null
		kubectl wait --for=condition=spanlb.dev/Ready --timeout=3m service/reserved >/dev/null
		kubectl get service reserved -o jsonpath='{.status.loadBalancer.ingress[0].ip}'`)
	if got != address {
		r.t.Errorf("the Service has the address %s after:\n%s", got, said)
	}
}
