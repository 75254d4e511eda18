package sandbox

import (
	"net"
	"slices"
	"strings"
)

// flags is a command line.
type flags []string

// with appends args, and drops each earlier --name=value flag that args sets again. Otherwise the
// values of a list flag would accumulate.
func (f flags) with(args []string) flags {
	kept := slices.DeleteFunc(slices.Clone(f), func(flag string) bool {
		name, _, hasValue := strings.Cut(flag, "=")
		_, replaced := flags(args).value(name)
		return hasValue && replaced && strings.HasPrefix(name, "--")
	})
	return append(kept, args...)
}

// value finds the last --name=value or --name value.
func (f flags) value(name string) (value string, found bool) {
	for i, arg := range f {
		if rest, ok := strings.CutPrefix(arg, name+"="); ok {
			value, found = rest, true
		} else if arg == name {
			value, found = strings.Join(f[i+1:min(i+2, len(f))], ""), true
		}
	}
	return value, found
}

// address returns the host:port at which to reach a listen flag's address, or "" if the flag turns
// the listener off.
func (f flags) address(name string) string {
	value, _ := f.value(name)
	host, port, err := net.SplitHostPort(value)
	if err != nil {
		return ""
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = localhost.String()
	}
	return net.JoinHostPort(host, port)
}

// withCheckServer adds a default for --dns-check-servers if other flags would make spanlb look up
// the zone's name servers on the real network before a balancer drains.
func (f flags) withCheckServer(server string) flags {
	_, external := f.value("--external-dns")
	_, named := f.value("--dns-nameservers")
	if !external && !named {
		return f
	}
	return flags{"--dns-check-servers=" + server}.with(f)
}
