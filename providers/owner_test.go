package providers_test

import (
	"maps"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/spanlb/spanlb/providers"
)

var web = providers.Owner{
	Cluster: "c1", Namespace: "default", Service: "web", Region: "nbg1", Generation: 1,
	Install: "79f9275a-eec6-4dd9-af0a-78604eacb773",
}

// Existing cloud resources carry these names and tags, so they must never change.
func TestNamesAndTagsAreFixed(t *testing.T) {
	long := web
	long.Service = strings.Repeat("s", 63)
	for got, want := range map[string]string{
		web.Name(""):              "slb-web-goutdxy573u254du",
		web.Name("firewall"):      "slb-web-ihonvfpreqz7odck",
		long.Name(""):             "slb-sssssssssss-k2hpygckvoje5pga",
		long.Tags()["spanlb-svc"]: "sssssssssssssssssssss_mdwzw6tn7aqm7fr7",
	} {
		if got != want {
			t.Errorf("got %s; want %s", got, want)
		}
	}
	want := map[string]string{
		"spanlb-id": "c1", "spanlb-ns": "default", "spanlb-svc": "web", "spanlb-reg": "nbg1", "spanlb-gen": "1",
		"spanlb-uid": web.Install,
	}
	if got := web.Tags(); !maps.Equal(got, want) {
		t.Errorf("got %v; want %v", got, want)
	}
}

func TestLongNamesFitAndStayApart(t *testing.T) {
	valid := regexp.MustCompile(`^[a-z](-?[a-z0-9])+$`)
	seen := map[string]bool{}
	for _, service := range []string{"a", "a--b", "abcdefghij-k", strings.Repeat("s", 62) + "a",
		strings.Repeat("s", 62) + "b"} {
		o := providers.Owner{
			Cluster: strings.Repeat("c", 63), Namespace: strings.Repeat("n", 63), Service: service,
			Region: strings.Repeat("r", 63), Generation: 12, Install: web.Install,
		}
		name := o.Name("")
		if len(name) > 32 || !valid.MatchString(name) || seen[name] {
			t.Errorf("%s is too long, malformed or taken", name)
		}
		seen[name] = true
		for key, value := range o.Tags() {
			if len(key)+1+len(value) > 50 || len(validation.IsValidLabelValue(value)) > 0 {
				t.Errorf("%s=%s fits no tag", key, value)
			}
		}
		if read, ok := providers.OwnerOf(o.Tags()); !ok || read.Key() != o.Key() || read.Name("") != name {
			t.Errorf("the tags of %+v read back as %+v", o, read)
		}
	}
}

func TestAdmit(t *testing.T) {
	changed := func(key, value string) map[string]string {
		tags := web.Tags()
		tags[key] = value
		return tags
	}
	heir := web
	heir.Inherits = "earlier"
	for name, tc := range map[string]struct {
		owner providers.Owner
		tags  map[string]string
		want  string
	}{
		"own":              {web, web.Tags(), ""},
		"untagged":         {web, nil, providers.ReasonNotOwned},
		"no install":       {web, changed("spanlb-uid", ""), providers.ReasonNotOwned},
		"other cluster":    {web, changed("spanlb-id", "c2"), providers.ReasonNotOwned},
		"other namespace":  {web, changed("spanlb-ns", "shop"), providers.ReasonNotOwned},
		"other Service":    {web, changed("spanlb-svc", "api"), providers.ReasonNotOwned},
		"other region":     {web, changed("spanlb-reg", "fsn1"), providers.ReasonNotOwned},
		"other generation": {web, changed("spanlb-gen", "2"), providers.ReasonNotOwned},
		"other install":    {web, changed("spanlb-uid", "earlier"), providers.ReasonOtherInstall},
		"taken over":       {heir, changed("spanlb-uid", "earlier"), ""},
		"a third install":  {heir, changed("spanlb-uid", "third"), providers.ReasonOtherInstall},
	} {
		got := ""
		if e := providers.AsError(tc.owner.Admit(tc.tags)); e != nil {
			got = e.Reason
		}
		if got != tc.want {
			t.Errorf("%s: got %q; want %q", name, got, tc.want)
		}
	}
}
