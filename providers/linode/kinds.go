package linode

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/linode/linodego/v2"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/kinds"
)

var (
	protocols = providers.Enum(linodego.ProtocolTCP, linodego.ProtocolUDP, linodego.ProtocolHTTP,
		linodego.ProtocolHTTPS)
	proxyProtocols = providers.Enum(linodego.ProxyProtocolNone, linodego.ProxyProtocolV1, linodego.ProxyProtocolV2)
	algorithms     = providers.Enum(linodego.AlgorithmRoundRobin, linodego.AlgorithmLeastConn, linodego.AlgorithmSource,
		linodego.AlgorithmRingHash)
	stickinesses = providers.Enum(linodego.StickinessNone, linodego.StickinessTable, linodego.StickinessHTTPCookie,
		linodego.StickinessSession, linodego.StickinessSourceIP)
	checks = providers.Enum(linodego.CheckNone, linodego.CheckConnection, linodego.CheckHTTP,
		linodego.CheckHTTPBody)
	planTypes = providers.Enum(linodego.NBTypeCommon, linodego.NBTypePremium, "premium_40gb",
		linodego.NBTypeEnterprise)
	portNumbers = providers.Int(1, math.MaxUint16)
	ids         = providers.Int(1, math.MaxInt32)
	labels      = providers.Text(64)

	validPath = regexp.MustCompile(`^/[A-Za-z0-9/%?&=.-]*$`)
)

func ipv4Range() providers.Kind[netip.Prefix] {
	return kinds.Check(providers.CIDR(), "an IPv4 CIDR, /30 or larger", func(p netip.Prefix) error {
		switch {
		case !p.Addr().Is4():
			return errors.New("not IPv4")
		case p.Bits() > rangeBits:
			return errors.New("smaller than a /30")
		}
		return nil
	})
}

func pathKind() providers.Kind[string] {
	return kinds.Check(providers.Text(255), "a path from /, of letters, digits and /%?&=.-", func(s string) error {
		if !validPath.MatchString(s) {
			return errors.New("not a path that Linode takes")
		}
		return nil
	})
}

func tagKind() providers.Kind[string] {
	return kinds.Check(providers.Text(200), "a tag of 3 to 50 characters", func(s string) error {
		if n := utf8.RuneCountInString(s); n < 3 || n > 50 {
			return fmt.Errorf("%d characters long", n)
		}
		if isSpanlbTag(s) {
			return fmt.Errorf("tags that begin with %s are spanlb's own", providers.TagPrefix)
		}
		return nil
	})
}

// portOptions is the value of a port-<port> annotation.
type portOptions struct {
	Protocol      linodego.ConfigProtocol      `json:"protocol,omitempty"`
	ProxyProtocol linodego.ConfigProxyProtocol `json:"proxy-protocol,omitempty"`
	Algorithm     linodego.ConfigAlgorithm     `json:"algorithm,omitempty"`
	Stickiness    linodego.ConfigStickiness    `json:"stickiness,omitempty"`
	UDPCheckPort  int                          `json:"udp-check-port,omitempty"`
	TLSSecret     string                       `json:"tls-secret-name,omitempty"`
}

func portKind() providers.Kind[portOptions] {
	return providers.Kind[portOptions]{
		Name: "a JSON object with any of protocol, proxy-protocol, algorithm, stickiness, udp-check-port and " +
			"tls-secret-name",
		Format: encode[portOptions],
		Parse:  parsePort,
	}
}

func parsePort(s string) (o portOptions, err error) {
	var fields map[string]json.RawMessage
	if err := decode(s, &fields); err != nil {
		return o, err
	}
	secrets := kinds.Check(providers.Text(253), "the name of a Secret in the Service's namespace",
		func(name string) error {
			if len(validation.IsDNS1123Subdomain(name)) > 0 {
				return errors.New("not a name")
			}
			return nil
		})
	setters := map[string]func(string) error{
		"protocol":        setter(&o.Protocol, protocols),
		"proxy-protocol":  setter(&o.ProxyProtocol, proxyProtocols),
		"algorithm":       setter(&o.Algorithm, algorithms),
		"stickiness":      setter(&o.Stickiness, stickinesses),
		"udp-check-port":  setter(&o.UDPCheckPort, portNumbers),
		"tls-secret-name": setter(&o.TLSSecret, secrets),
	}
	for _, name := range sortedKeys(fields) {
		set, ok := setters[strings.ToLower(name)]
		if !ok {
			return o, fmt.Errorf("unknown field %.40q", name)
		}
		var text string
		if json.Unmarshal(fields[name], &text) != nil {
			text = string(fields[name]) // A port may be a bare number.
		}
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		if err := set(text); err != nil {
			return o, fmt.Errorf("%s %w", name, err)
		}
	}
	return o, nil
}

func setter[T any](field *T, kind providers.Kind[T]) func(string) error {
	return func(s string) (err error) {
		if *field, err = kind.Parse(s); err != nil {
			return fmt.Errorf("must be %s", kind.Name)
		}
		return nil
	}
}

// acl is the value of the firewall-acl annotation. Exactly one list is set.
type acl struct{ allow, deny []netip.Prefix }

type aclJSON struct {
	Allow *linodego.NetworkAddresses `json:"allowList,omitempty"`
	Deny  *linodego.NetworkAddresses `json:"denyList,omitempty"`
}

func aclKind() providers.Kind[acl] {
	return providers.Kind[acl]{
		Name: "a JSON object with either allowList or denyList, holding lists of CIDRs as ipv4 and ipv6",
		Format: func(a acl) string {
			if len(a.allow) > 0 {
				return encode(aclJSON{Allow: new(byFamily(a.allow))})
			}
			return encode(aclJSON{Deny: new(byFamily(a.deny))})
		},
		Parse: func(s string) (a acl, err error) {
			var lists aclJSON
			switch err = decode(s, &lists); {
			case err != nil:
			case (lists.Allow == nil) == (lists.Deny == nil):
				err = errors.New("not exactly one of allowList and denyList")
			case lists.Allow != nil:
				a.allow, err = parseRanges(*lists.Allow)
			default:
				a.deny, err = parseRanges(*lists.Deny)
			}
			return a, err
		},
	}
}

func parseRanges(list linodego.NetworkAddresses) (ranges []netip.Prefix, err error) {
	for _, text := range slices.Concat(list.IPv4, list.IPv6) {
		p, err := providers.CIDR().Parse(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("%.60q: %w", text, err)
		}
		ranges = append(ranges, p)
	}
	if len(ranges) == 0 {
		// An empty allow list would read as no limit at all.
		return nil, errors.New("the list is empty")
	}
	return sortedRanges(ranges), nil
}

func sortedRanges(ranges []netip.Prefix) []netip.Prefix {
	return slices.Compact(slices.SortedFunc(slices.Values(ranges), netip.Prefix.Compare))
}

func byFamily(ranges []netip.Prefix) (list linodego.NetworkAddresses) {
	for _, p := range ranges {
		if p.Addr().Is4() {
			list.IPv4 = append(list.IPv4, p.String())
		} else {
			list.IPv6 = append(list.IPv6, p.String())
		}
	}
	return list
}

// decode reads one JSON object that has no unknown field.
func decode[T any](s string, into *T) error {
	if !strings.HasPrefix(s, "{") {
		return errors.New("not a JSON object")
	}
	d := json.NewDecoder(strings.NewReader(s))
	d.DisallowUnknownFields()
	if err := d.Decode(into); err != nil {
		if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return fmt.Errorf("%s cannot be a JSON %s", strconv.Quote(e.Field), e.Value)
		}
		return err
	}
	if _, err := d.Token(); !errors.Is(err, io.EOF) {
		return errors.New("text follows the JSON object")
	}
	return nil
}

func encode[T portOptions | aclJSON](v T) string {
	text, _ := json.Marshal(v) // Both types hold only strings and numbers.
	return string(text)
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
