package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/netns"
	"github.com/spanlb/spanlb/e2e/internal/process"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// The controller's timers. They are short, so that a move between regions takes seconds.
const (
	DNSTTL      = 2 * time.Second
	Linger      = 5 * time.Second
	DrainMargin = 2 * time.Second
)

const (
	controllerStartTimeout = 3 * time.Minute
	controllerStopGrace    = 30 * time.Second
)

// Controller is one replica of spanlb. It keeps its addresses and its log
// across restarts.
type Controller struct {
	// DNS, Health and Metrics are where it listens, as host:port.
	DNS, Health, Metrics string
	// LogFile has the output of all its runs.
	LogFile string
	// Binary, if set, is run in place of the spanlb under test.
	Binary string

	sandbox *Sandbox
	flags   flags
	// verbatim is set if the sandbox adds no arguments of its own.
	verbatim bool
	// closedPort is reserved and never listened on, so it refuses connections.
	closedPort string

	mu      sync.Mutex
	process *process.Process
}

// NewController prepares a further replica, with arguments that come after
// [Options.Args]. Call its Start. The sandbox's Stop ends it.
func (s *Sandbox) NewController(args ...string) (*Controller, error) {
	return s.newReplica(flags{
		"run", "--kubeconfig=" + s.Kubeconfig, "--namespace=" + Namespace, "--default-implementation",
		"--cluster-id=" + ClusterID, "--control-plane-region=" + ControlPlaneRegion, "--zone=" + Zone,
		"--dns-listen=" + FreePort, "--health-listen=" + FreePort, "--metrics-listen=" + FreePort,
		"--dns-probe-ranges=" + s.probeRanges(),
		"--dns-ttl=" + DNSTTL.String(), "--linger=" + Linger.String(), "--drain-margin=" + DrainMargin.String(),
	}.with(slices.Concat(s.opts.Args, args)), false)
}

// FreePort, as the value of a flag, is replaced by a reserved port on loopback.
const FreePort = "127.0.0.1:0"

// NewVerbatim is [Sandbox.NewController] for a whole command line, from the subcommand on.
func (s *Sandbox) NewVerbatim(args ...string) (*Controller, error) {
	return s.newReplica(slices.Clone(args), true)
}

func (s *Sandbox) newReplica(args flags, verbatim bool) (c *Controller, err error) {
	for i, arg := range args {
		if flag, found := strings.CutSuffix(arg, "="+FreePort); found {
			address, err := s.ReservePort()
			if err != nil {
				return nil, err
			}
			args[i] = flag + "=" + address
		}
	}
	c = &Controller{
		sandbox: s, flags: args, verbatim: verbatim, DNS: args.address("--dns-listen"),
		Health: args.address("--health-listen"), Metrics: args.address("--metrics-listen"),
	}
	if c.closedPort, err = s.ReservePort(); err != nil {
		return nil, err
	}
	s.OnStop(c.Kill)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.replicas = append(s.replicas, c)
	c.LogFile = s.file("spanlb.log")
	if len(s.replicas) > 1 {
		c.LogFile = s.file(fmt.Sprintf("spanlb-%d.log", len(s.replicas)))
	}
	return c, nil
}

// ReservePort returns a host:port on loopback that is reserved until [Sandbox.Stop].
func (s *Sandbox) ReservePort() (string, error) {
	port, err := process.Reserve(localhost)
	if err != nil {
		return "", err
	}
	s.OnStop(port.Release)
	return port.String(), nil
}

func (s *Sandbox) startController(ctx context.Context) (err error) {
	if s.Controller, err = s.NewController(); err != nil || s.opts.NoController {
		return err
	}
	s.logf("Starting spanlb")
	return s.Controller.Start(ctx)
}

// Env is an environment for spanlb that keeps it from the user's real clouds. It
// has no credentials, and a CloudAccount without an endpoint is sent to a proxy
// whose port is closed; Go never uses a proxy for loopback.
func (c *Controller) Env() []string {
	s := c.sandbox
	env := []string{
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"HTTP_PROXY=http://" + c.closedPort, "HTTPS_PROXY=http://" + c.closedPort, "GCE_METADATA_HOST=" + c.closedPort,
	}
	if s.opts.Netns {
		env = append(env, "NO_PROXY="+netns.RootIPv4.String()+","+s.probeRanges())
	}
	// GOGC, GOCOVERDIR, GORACE and the like are passed on, for coverage, race and performance runs.
	return append(env, slices.DeleteFunc(os.Environ(), func(v string) bool {
		return !strings.HasPrefix(v, "GO") || strings.HasPrefix(v, "GOOGLE")
	})...)
}

// Start starts or restarts the replica, and returns when its /readyz passes. args apply to this run
// only, and must not change its listen addresses.
func (c *Controller) Start(ctx context.Context, args ...string) error {
	p, err := c.launch(args)
	if err != nil || c.Health == "" {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, controllerStartTimeout)
	defer cancel()
	return p.Await(ctx, func(ctx context.Context) error {
		_, err := Fetch(ctx, "http://"+c.Health+"/readyz")
		return err
	})
}

func (c *Controller) launch(args []string) (*process.Process, error) {
	command, err := c.sandbox.command()
	if err != nil {
		return nil, err
	}
	if c.Binary != "" {
		command = []string{c.Binary}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.process != nil && c.process.Running() {
		return nil, errors.New("the controller is already running")
	}
	line := c.flags.with(args)
	if !c.verbatim {
		line = append(flags{"run"}, line[1:].withCheckServer(cmp.Or(c.DNS, c.closedPort))...)
	}
	argv := slices.Concat(command, line)
	p, err := process.Start(process.Spec{Name: "spanlb", Argv: argv, Env: c.Env(), Log: c.LogFile})
	if err == nil {
		c.process = p
	}
	return p, err
}

// Process returns the process of the latest Start, or nil before the first.
func (c *Controller) Process() *process.Process {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.process
}

// Kill sends SIGKILL and returns when the process is gone. A simulator's hook may call it. The next
// leader has to wait for the lease to expire; to avoid that, pass --leader-elect=false or a short
// --lease-duration.
func (c *Controller) Kill() {
	if p := c.Process(); p != nil {
		p.Kill()
	}
}

// Stop sends SIGTERM, and returns when the process is gone.
func (c *Controller) Stop() {
	if p := c.Process(); p != nil {
		p.Stop(controllerStopGrace)
	}
}

// Scrape returns the replica's metrics, in Prometheus' text format.
func (c *Controller) Scrape(ctx context.Context) (string, error) {
	return Fetch(ctx, "http://"+c.Metrics+"/metrics")
}

var leadingMetric = regexp.MustCompile(`(?m)^leader_election_master_status\{.*\} 1$`)

// Leads returns nil if the replica is running and holds the lease.
func (c *Controller) Leads(ctx context.Context) error {
	metrics, err := c.Scrape(ctx)
	return errors.Join(err, wait.That(leadingMetric.MatchString(metrics), "the replica does not hold the lease"))
}

// Fetch returns the body of a GET. Any status but 200 is an error.
func Fetch(ctx context.Context, url string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	resp, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: requestTimeout}).Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %s", url, resp.Status, body)
	}
	return string(body), err
}
