package live

import (
	"cmp"
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"time"
)

// cloud says what answers for the account. It leaves out the endpoint, which may hold a password.
func (s *site) cloud() string {
	name := s.Provider.Info().Name
	switch {
	case Simulated(s.Account):
		return "a simulator of " + name + " on this machine, which says nothing about the real cloud"
	case s.Account.Endpoint != "":
		return name + ", through the account's own endpoint"
	}
	return name
}

// writeReport writes Markdown that the user can publish.
func (s *session) writeReport(ended bool) error {
	var page strings.Builder
	var version string
	if info, ok := debug.ReadBuildInfo(); ok {
		version = info.Main.Version
	}
	fmt.Fprintf(&page, "# spanlb live run\n\n%s, spanlb %s. Each result is one observation. "+
		"An experiment that failed, or was not checked, says nothing about its claim.\n",
		time.Now().UTC().Format(time.DateOnly), cmp.Or(version, "(devel)"))
	cell := strings.NewReplacer("|", `\|`, "\n", " ")
	for _, at := range s.sites {
		fmt.Fprintf(&page, "\n## %s\n\nAt %s.\n\n| Experiment | Claim | Result | Evidence |\n|---|---|---|---|\n",
			at, at.cloud())
		for i, e := range at.experiments {
			found := at.findings[i]
			fmt.Fprintf(&page, "| %s | %s | %s | %s |\n", e.Name, e.Claim, found.Verdict, cell.Replace(found.Evidence))
		}
		switch {
		case !ended:
			fmt.Fprintf(&page, "\nThe run has not ended. If it was killed, delete %s, and then the namespace %s.\n",
				at.tagged(), at.Cluster)
		case len(at.left) > 0:
			fmt.Fprintf(&page, "\nLeft behind:\n\n- %s\n", strings.Join(at.left, "\n- "))
		default:
			fmt.Fprintln(&page, "\nNothing is left.")
		}
	}
	return os.WriteFile(s.Report, []byte(s.redact(page.String())), 0o600)
}
