// Package tabletest checks any provider's declarations, in tests and fuzz targets.
package tabletest

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// samples are valid and almost valid values of the kinds in package providers.
var samples = []string{
	"", " ", "True", " false ", "0", "1", "-1", "80", "65536", "99999999999999999999", "5s", "1m30s", "1.5s",
	"tcp", "HTTP", "a, b ,", ",,", "a\nb", "k=v, k2 = v2", "=", "10.0.0.1", "10.0.0.1/8", "::ffff:10.0.0.1",
	"2001:db8::/64", "fe80::1%eth0", "/healthz", "example.com", "*", "{}", `{"a":[1]}`, "null", "\x00", "\xff", "ü",
}

// Check fails the test unless each declaration is complete, has a key of its
// own, and passes Value with the built-in samples and the given ones.
func Check(t testing.TB, table providers.Table, values ...string) {
	t.Helper()
	seen := map[string]bool{}
	for _, d := range table {
		switch {
		case d.Key == "" || seen[d.Key]:
			t.Errorf("key %q is empty or declared twice", d.Key)
		case d.Unsupported == "" && (d.Help == "" || d.Type == "" || d.Clean == nil):
			t.Errorf("%s lacks Help, Type or Clean", d.Key)
		}
		seen[d.Key] = true
		for _, value := range slices.Concat(samples, values, []string{d.Default}) {
			Value(t, table, keyOf(d), value)
		}
	}
}

// Value parses one value, and returns the options if it is accepted. It fails
// the test unless an accepted value's clean form is text that cleans to itself,
// and a refusal names the key.
func Value(t testing.TB, table providers.Table, key, value string) providers.Options {
	t.Helper()
	options, unknown, faults := table.Parse(map[string]string{key: value})
	if len(options)+len(unknown)+len(faults) != 1 {
		t.Fatalf("%s=%q gives options %q, unknown keys %q and faults %v; want one of them",
			key, value, options, unknown, faults)
	}
	for _, f := range faults {
		if f.Reason == "" || !strings.Contains(f.Message, key) {
			t.Errorf("%s=%q is refused without a reason or the key: %+v", key, value, f.Problem)
		}
	}
	if clean, ok := options[key]; ok {
		d, _ := table.Find(key)
		if again, err := d.Clean(clean); err != nil || again != clean {
			t.Errorf("%s=%q cleans to %q, and that to %q (error %v)", key, value, clean, again, err)
		}
		if utf8.ValidString(value) && !utf8.ValidString(clean) {
			t.Errorf("%s=%q cleans to %q, which is not UTF-8", key, value, clean)
		}
	}
	return options
}

// Fuzz is the body of a provider's fuzz target. It gives two keys a value each,
// checks them with Value, and passes what is accepted to Read, Assess and
// Validate. Seeds are values of the provider's own kinds.
func Fuzz(f *testing.F, p providers.Provider, seeds ...string) {
	info := p.Info()
	all := slices.Concat(info.Annotations, info.AccountOptions)
	values := slices.Concat(samples, seeds)
	for i := range max(len(all), len(values)) {
		f.Add(uint8(i), values[i%len(values)], uint8(i+1), all[(i+1)%len(all)].Default)
	}
	f.Fuzz(func(t *testing.T, first uint8, a string, second uint8, b string) {
		options, account := providers.Options{}, providers.Account{Options: providers.Options{}}
		set := func(n uint8, value string) {
			if i := int(n) % len(all); i < len(info.Annotations) {
				maps.Copy(options, Value(t, info.Annotations, keyOf(all[i]), value))
			} else {
				maps.Copy(account.Options, Value(t, info.AccountOptions, keyOf(all[i]), value))
			}
		}
		set(first, a)
		set(second, b)
		exercise(t, p, account, options)
	})
}

func exercise(t *testing.T, p providers.Provider, account providers.Account, options providers.Options) {
	ports := []v1alpha1.Port{
		{Name: "http", Protocol: corev1.ProtocolTCP, Port: 80, NodePort: 30080},
		{Name: "https", Protocol: corev1.ProtocolTCP, Port: 443, NodePort: 30443},
	}
	if p.Validate(account) != nil {
		return
	}
	if _, err := p.Read(options, ports); err != nil {
		if e := providers.AsError(err); e.Kind != providers.KindNeedsUser || e.Message == "" {
			t.Errorf("Read(%q) fails with %#v; want NeedsUser and a message", options, e)
		}
		return
	}
	verdict := p.Assess(account, providers.Spec{
		Owner: providers.Owner{
			Cluster: "c", Namespace: "default", Service: "web", Region: "region", Generation: 1, Install: "uid",
		},
		Policy: corev1.ServiceExternalTrafficPolicyCluster, Ports: ports, Options: options,
	})
	for _, problem := range slices.Concat(verdict.Refusals, verdict.Warnings) {
		if problem.Reason == "" || problem.Message == "" {
			t.Errorf("Assess(%q) gives %+v; want a reason and a message", options, problem)
		}
	}
}

// keyOf fills a key's placeholder with a port.
func keyOf(d providers.Declaration) string {
	if stem, _, open := strings.Cut(d.Key, "<"); open {
		return stem + "443"
	}
	return d.Key
}
