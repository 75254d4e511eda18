//go:build e2e

package install

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

const geoRequest = "/city.mmdb?token=abc"

// createDNSSecrets makes the signing key, and the URL of a server that has no database.
func (i *installation) createDNSSecrets(t *testing.T) {
	binary, err := sandbox.BuildController()
	must.OK(t, err)
	keys := filepath.Join(t.TempDir(), "keys")
	run(t, binary, "dnssec", "keygen", "--zone", sandbox.Zone, "--out", keys)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		i.geoRequested.Store(r.RequestURI == geoRequest)
		http.NotFound(w, r)
	}))
	t.Cleanup(server.Close)
	for name, data := range map[string]string{
		"signing": "--from-file=" + keys, "geo": "--from-literal=url=" + server.URL + geoRequest,
	} {
		i.kubectl(t, "create", "secret", "generic", name, data, "--namespace", sandbox.Namespace)
	}
}

func (i *installation) dnsValues(t *testing.T) {
	wait.Eventually(t, func() error {
		return wait.That(i.geoRequested.Load(), "the DNS server has not fetched the Secret's URL")
	})
	client := dns.Client{Net: "tcp"}
	reply, _, err := client.Exchange(new(dns.Msg).SetQuestion(sandbox.Zone+".", dns.TypeDNSKEY), i.dns.DNS)
	if must.OK(t, err); len(reply.Answer) != 1 {
		t.Errorf("want the Secret's key in\n%s", reply)
	}
	recorded := i.kubectl(t, "get", "configmap/spanlb-config", "--namespace", sandbox.Namespace, "-o=jsonpath={.data}")
	for _, want := range []string{"10.1.0.0/16=hetzner/nbg1", "192.0.2.0/24=53.27"} {
		if !strings.Contains(recorded, "--dns-client-ranges="+want) {
			t.Errorf("the controller has not recorded %s: %s", want, recorded)
		}
	}
}
