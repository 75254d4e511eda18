// Package live is a first run on a user's own cloud accounts. It states the cost and asks, runs the experiments of
// package conformance on Pods in the user's cluster, deletes all that it made, and writes a report.
package live

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/conformance"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/providers"
)

// Nodes is how many nodes a region needs.
const Nodes = 2

const (
	// realWatch outlasts the minute that Linode may take to apply a change.
	realWatch      = 90 * time.Second
	simulatedWatch = 2 * time.Second
)

// Options say how to run.
type Options struct {
	// Only picks experiments by name.
	Only *regexp.Regexp
	// Yes answers the question.
	Yes bool
	// Report is the path of the report.
	Report, Image string
	// Patience is [conformance.Harness.Patience]. Watch, PolicyOnly and Certificate are as in [conformance.Live].
	Patience, Watch time.Duration
	PolicyOnly      bool
	Certificate     string
}

// site is an account's region, and what has been found there.
type site struct {
	conformance.Live
	experiments []conformance.Experiment
	// findings has one for each experiment.
	findings []conformance.Finding
	// left is what the clean-up could not delete.
	left []string
}

func (s *site) String() string { return s.Account.Name + "/" + s.Region }

// Simulated reports whether the account's endpoint is on this machine.
func Simulated(account providers.Account) bool {
	endpoint, err := url.Parse(account.Endpoint)
	if err != nil {
		return false
	}
	ip, _ := netip.ParseAddr(endpoint.Hostname())
	return ip.IsLoopback() || endpoint.Hostname() == "localhost"
}

func newSite(h conformance.Harness, o Options) *site {
	s := &site{Live: conformance.Live{
		Harness: h, Cluster: conformance.NewClusterID(), Watch: cmp.Or(o.Watch, realWatch),
		Dial: new(net.Dialer).DialContext, PolicyOnly: o.PolicyOnly, Certificate: o.Certificate,
	}}
	s.Patience = o.Patience
	if Simulated(h.Account) {
		s.Watch = cmp.Or(o.Watch, simulatedWatch)
	}
	for _, e := range s.Experiments() {
		if !o.Only.MatchString(e.Name) {
			e.Lacks = "--run leaves it out"
		}
		s.experiments = append(s.experiments, e)
		s.findings = append(s.findings,
			conformance.Finding{Verdict: conformance.NotChecked, Evidence: cmp.Or(e.Lacks, "the run ended before it")})
	}
	return s
}

// session is one run on all sites.
type session struct {
	Options
	kube   client.Client
	out    io.Writer
	sites  []*site
	redact func(string) string
}

func (s *session) printf(format string, args ...any) {
	fmt.Fprintln(s.out, s.redact(fmt.Sprintf(format, args...)))
}

// Run sends no request to a cloud, and writes nothing, before the user has agreed. If ctx ends, it still cleans up.
func Run(
	ctx context.Context, kube client.Client, accounts []conformance.Harness, o Options, in io.Reader, out io.Writer,
) error {
	s := &session{Options: o, kube: kube, out: out, redact: redactor(accounts)}
	for _, h := range accounts {
		at := newSite(h, o)
		if !slices.ContainsFunc(at.experiments, func(e conformance.Experiment) bool { return e.Lacks == "" }) {
			s.list(at)
			return fmt.Errorf("no experiment can run on %s; the lines above say why", at)
		}
		s.sites = append(s.sites, at)
	}
	for _, at := range s.sites {
		s.list(at)
		s.stateCost(at)
	}
	if !o.Yes && !s.agreed(ctx, in) {
		return errors.New("nothing was done; answer yes, or give --yes, to go ahead")
	}
	// Written now, the report names what to look for even if this process is killed.
	if err := s.writeReport(false); err != nil {
		return fmt.Errorf("nothing was done; choose another --report: %w", err)
	}
	notice := context.AfterFunc(ctx, func() { s.printf("Interrupted. Cleaning up, which can take some minutes.") })
	for _, at := range s.sites {
		if ctx.Err() == nil {
			s.visit(ctx, at)
		}
	}
	notice()
	return s.conclude(ctx)
}

func (s *session) list(at *site) {
	s.printf("%s, at %s:", at, at.cloud())
	for _, e := range at.experiments {
		if s.printf("  %-23s %s", e.Name, e.Claim); e.Lacks != "" {
			s.printf("  %-23s Not checked: %s.", "", e.Lacks)
		}
	}
}

func (s *session) agreed(ctx context.Context, in io.Reader) bool {
	fmt.Fprint(s.out, "All of it is deleted afterwards, also after Ctrl-C. Go ahead? [y/N] ")
	defer fmt.Fprintln(s.out)
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(in).ReadString('\n') // With no input, the answer is no.
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case line := <-answer:
		return line == "y" || line == "yes"
	case <-ctx.Done():
		return false
	}
}

// visit runs a site's experiments. It stops spending once the main job has failed, or something is left behind.
func (s *session) visit(ctx context.Context, at *site) {
	s.printf("%s: starting the Pods", at)
	backends := &namespace{
		kube: s.kube, name: at.Cluster, image: s.Image,
		poll: wait.Poll{Every: 500 * time.Millisecond, Timeout: s.Patience},
	}
	at.Announce = backends.announce
	var broken error
	at.Backends, broken = backends.create(ctx, at.Live)
	for i, e := range at.experiments {
		if e.Lacks != "" || ctx.Err() != nil {
			continue
		}
		found := conformance.Finding{Verdict: conformance.Failed, Evidence: fmt.Sprint("no backends: ", broken)}
		if broken == nil {
			s.printf("%s: %s", at, e.Name)
			found = at.Run(ctx, e)
		}
		at.findings[i], at.left = found, found.Left
		s.printf("  %s: %s", found.Verdict, found.Evidence)
		if broken != nil || len(at.left) > 0 ||
			e.Name == conformance.MainJob && found.Verdict != conformance.Confirmed {
			break
		}
	}
	if len(at.left) > 0 {
		// Kubernetes would give the nodePorts to other Services, which the balancer would then expose.
		at.left = append(at.left, "delete "+at.tagged()+", and only then the namespace "+at.Cluster)
	} else if err := backends.remove(ctx); err != nil {
		at.left = []string{fmt.Sprintf("the namespace %s: %v", at.Cluster, err)}
	}
}

func (s *session) conclude(ctx context.Context) error {
	counts, clean := map[conformance.Verdict]int{}, true
	for _, at := range s.sites {
		for _, found := range at.findings {
			counts[found.Verdict]++
		}
		for _, left := range at.left {
			clean = false
			s.printf("LEFT BEHIND at %s: %s", at, left)
		}
	}
	s.printf("%d confirmed, %d refuted, %d not checked, %d failed. The report is %s.", counts[conformance.Confirmed],
		counts[conformance.Refuted], counts[conformance.NotChecked], counts[conformance.Failed], s.Report)
	err := s.writeReport(true)
	if !clean {
		return errors.Join(err, errors.New("the clean-up failed, and the cloud may bill what is left"))
	}
	s.printf("Nothing is left.")
	if ctx.Err() != nil {
		return errors.Join(err, errors.New("interrupted"))
	}
	return errors.Join(err, wait.That(counts[conformance.Failed] == 0, "an experiment failed"))
}
