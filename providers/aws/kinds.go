package aws

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/kinds"
)

func matching(name, pattern string) providers.Kind[string] {
	return kinds.Matching(name, 2048, pattern)
}

// listOf reads 1 to most items, no two alike. An empty list is refused because
// it would read as "no limit" where the user meant to set one.
func listOf[T comparable](item providers.Kind[T], most int) providers.Kind[[]T] {
	list := providers.List(item)
	return kinds.Check(list, list.Name, func(items []T) error {
		if len(items) == 0 || len(items) > most {
			return fmt.Errorf("has %d items, not 1 to %d", len(items), most)
		}
		for i, v := range items {
			if slices.Contains(items[:i], v) {
				return fmt.Errorf("%.60q is listed twice", item.Format(v))
			}
		}
		return nil
	})
}

var (
	idOrName = providers.Kind[string]{
		Name: "an id or a Name tag", Parse: providers.Text(255).Parse, Format: providers.Text(255).Format,
	}
	portRef = matching("a port's number or name", `[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?`)

	ipv4 = kinds.Check(providers.IP(), "an IPv4 address", func(ip netip.Addr) error {
		return kinds.Require(ip.Is4(), "not IPv4")
	})
	ipv6 = kinds.Check(providers.IP(), "an IPv6 address", func(ip netip.Addr) error {
		return kinds.Require(ip.Is6(), "not IPv6")
	})

	hostAndPort = kinds.Check(providers.Text(260), "a host and a port, as in 10.0.0.2:53", func(s string) error {
		host, port, _ := net.SplitHostPort(s)
		_, err := providers.Int(1, 65535).Parse(port)
		return kinds.Require(host != "" && err == nil, "not of that form")
	})

	natPrefix = kinds.Check(providers.CIDR(), "an IPv6 /80", func(p netip.Prefix) error {
		return kinds.Require(p.Bits() == 80, "not a /80")
	})

	balancerName = kinds.Check(
		matching("", `[A-Za-z0-9]([A-Za-z0-9-]{0,30}[A-Za-z0-9])?`),
		"1 to 32 letters, digits and inner hyphens, not beginning with internal- or "+generatedPrefix,
		func(s string) error {
			s = strings.ToLower(s)
			return kinds.Require(!strings.HasPrefix(s, "internal-") && !strings.HasPrefix(s, generatedPrefix),
				"begins with a reserved word")
		})

	checkPortKind = kinds.Check(portRef, "traffic-port, a port number, or the name of one of the Service's ports",
		func(s string) error {
			n, err := strconv.Atoi(s)
			return kinds.Require(errors.Is(err, strconv.ErrSyntax) || (n >= 1 && n <= 65535), "out of range")
		})

	// backendProtocols has Classic's values too. An NLB reads no HTTP, so https only says that the Pods expect TLS.
	backendProtocols = kinds.Refine(providers.Enum("tcp", "ssl", "http", "https"), "one of tcp, ssl, http, https",
		func(s string) (string, error) { return strings.Replace(s, "https", "ssl", 1), nil })

	// internalSwitch is "true", "false", or empty, which charts write for an unset value. Early Kubernetes releases
	// asked for 0.0.0.0/0 in place of true.
	internalSwitch = providers.Kind[string]{
		Name: "true, false or a CIDR", Format: func(s string) string { return s },
		Parse: func(s string) (string, error) {
			if ranges, _ := providers.List(providers.CIDR()).Parse(s); len(ranges) > 0 {
				return "true", nil
			}
			if s == "" {
				return "", nil
			}
			v, err := providers.Bool().Parse(s)
			return strconv.FormatBool(v), err
		},
	}

	labelMap = kinds.Check(providers.Map(), "a comma-separated list of label=value", func(m map[string]string) error {
		_, err := labels.ValidatedSelectorFromSet(m)
		return kinds.Require(err == nil, "not a valid label")
	})

	attributeMap = kinds.Check(providers.Map(), providers.Map().Name, checkAttributes)
	tagMap       = kinds.Check(providers.Map(),
		fmt.Sprintf("a comma-separated list of at most %d key=value", maxUserTags), checkTags)
)

var (
	attributeKey = fullMatch(`[a-z0-9._]{1,256}`)
	boolValue    = matching("true or false", `true|false`)

	// attributeValues validates the attributes that spanlb's own logic depends on. AWS validates the rest.
	attributeValues = map[string]providers.Kind[string]{
		attrCrossZone: matching("true, false or, on a target group, use_load_balancer_configuration",
			`true|false|use_load_balancer_configuration`),
		attrProtection:     boolValue,
		attrProxyProtocol:  boolValue,
		attrPreserveClient: boolValue,
		attrSticky:         boolValue,
		attrDrainSeconds: kinds.Check(providers.Text(4), "0 to 3600", func(s string) error {
			n, err := providers.Int(0, 3600).Parse(s)
			return cmp.Or(err, kinds.Require(strconv.Itoa(n) == s, "not plain digits"))
		}),
	}
)

func checkAttributes(m map[string]string) error {
	if len(m) > 64 {
		return errors.New("more than 64 attributes")
	}
	for _, key := range sortedKeys(m) {
		if !attributeKey.MatchString(key) {
			return fmt.Errorf("%.60q is not an attribute's key", key)
		}
		if kind, ok := attributeValues[key]; ok {
			if _, err := kind.Parse(m[key]); err != nil {
				return fmt.Errorf("%s takes %s", key, kind.Name)
			}
		}
	}
	return nil
}

var (
	tagKey   = tagText{1, 128}
	tagValue = tagText{0, 256}
	// tagText checks the length, because a pattern with {0,256} on this class would compile to 10 MB.
	tagRunes = fullMatch(`[\pL\pZ\pN_.:/=+@-]*`)
)

func checkTags(m map[string]string) error {
	if len(m) > maxUserTags {
		return errors.New("too many tags")
	}
	for _, key := range sortedKeys(m) {
		lower := strings.ToLower(key)
		switch {
		case strings.HasPrefix(lower, providers.TagPrefix), strings.HasPrefix(lower, "aws:"), isControllerTag(lower):
			return fmt.Errorf("%.60q is reserved: it says who owns a resource", key)
		case !tagKey.MatchString(key) || !tagValue.MatchString(m[key]):
			return fmt.Errorf("%.60q: a key has up to 128 and a value up to 256 letters, digits, spaces and _.:/=+@-",
				key)
		}
	}
	return nil
}

// tagText is the minimum and maximum length of a tag's key or value, in characters.
type tagText struct{ least, most int }

func (t tagText) MatchString(s string) bool {
	n := utf8.RuneCountInString(s)
	return t.least <= n && n <= t.most && tagRunes.MatchString(s)
}
