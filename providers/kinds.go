package providers

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Bool reads true and false in any letter case, and their usual other spellings.
func Bool() Kind[bool] {
	return Kind[bool]{Name: "true or false", Format: strconv.FormatBool, Parse: func(s string) (bool, error) {
		switch strings.ToLower(s) {
		case "true", "t", "1", "yes", "on":
			return true, nil
		case "false", "f", "0", "no", "off":
			return false, nil
		}
		return false, errors.New("not a boolean")
	}}
}

// Int reads a whole number within bounds.
func Int(least, most int) Kind[int] {
	return Kind[int]{
		Name: fmt.Sprintf("a whole number from %d to %d", least, most), Format: strconv.Itoa,
		Parse: func(s string) (int, error) {
			n, err := strconv.Atoi(s)
			if err != nil {
				return 0, errors.New("not a whole number")
			}
			if n < least || n > most {
				return 0, errors.New("out of range")
			}
			return n, nil
		},
	}
}

// Seconds reads a duration of whole seconds within bounds: "90s", "1m30s" or "90".
func Seconds(least, most time.Duration) Kind[time.Duration] {
	return Kind[time.Duration]{
		Name:   fmt.Sprintf("a duration from %s to %s, in whole seconds", least, most),
		Format: time.Duration.String,
		Parse: func(s string) (time.Duration, error) {
			if _, err := strconv.Atoi(s); err == nil {
				s += "s"
			}
			d, err := time.ParseDuration(s)
			switch {
			case err != nil:
				return 0, errors.New("not a duration")
			case d%time.Second != 0:
				return 0, errors.New("not whole seconds")
			case d < least || d > most:
				return 0, errors.New("out of range")
			}
			return d, nil
		},
	}
}

// Enum reads one of values, in any letter case.
func Enum[T ~string](values ...T) Kind[T] {
	names := make([]string, len(values))
	for i, v := range values {
		names[i] = string(v)
	}
	return Kind[T]{
		Name: "one of " + strings.Join(names, ", "), Format: func(v T) string { return string(v) },
		Parse: func(s string) (T, error) {
			if i := slices.IndexFunc(names, func(n string) bool { return strings.EqualFold(n, s) }); i >= 0 {
				return values[i], nil
			}
			return "", errors.New("not a known choice")
		},
	}
}

// Text reads one line of 1 to most bytes.
func Text(most int) Kind[string] {
	return Kind[string]{
		Name: fmt.Sprintf("text of at most %d bytes", most), Format: func(s string) string { return s },
		Parse: func(s string) (string, error) {
			switch {
			case s == "":
				return "", errors.New("empty")
			case len(s) > most:
				return "", errors.New("too long")
			case !utf8.ValidString(s) || strings.ContainsFunc(s, unicode.IsControl):
				return "", errors.New("holds a control character")
			}
			return s, nil
		},
	}
}

// IP reads an IP address.
func IP() Kind[netip.Addr] {
	return Kind[netip.Addr]{
		Name: "an IP address", Format: netip.Addr.String, Parse: func(s string) (netip.Addr, error) {
			ip, err := netip.ParseAddr(s)
			if err != nil || ip.Zone() != "" {
				return netip.Addr{}, errors.New("not an IP address")
			}
			return ip.Unmap(), nil
		},
	}
}

// CIDR reads a network, dropping host bits. An address with no prefix length is a /32 or /128.
func CIDR() Kind[netip.Prefix] {
	return Kind[netip.Prefix]{Name: "a CIDR", Format: netip.Prefix.String, Parse: func(s string) (netip.Prefix, error) {
		if ip, err := IP().Parse(s); err == nil {
			return netip.PrefixFrom(ip, ip.BitLen()), nil
		}
		p, err := netip.ParsePrefix(s)
		if err != nil || p.Addr().Is4In6() {
			return netip.Prefix{}, errors.New("not a CIDR")
		}
		return p.Masked(), nil
	}}
}

// maxItems bounds a list. The longest real ones are access lists.
const maxItems = 2048

// List reads items between commas or line breaks. Spaces around an item, and
// empty items, are dropped.
func List[T any](item Kind[T]) Kind[[]T] {
	return Kind[[]T]{
		Name: "a comma-separated list, each " + item.Name,
		Format: func(items []T) string {
			texts := make([]string, len(items))
			for i, v := range items {
				texts[i] = item.Format(v)
			}
			return strings.Join(texts, ",")
		},
		Parse: func(s string) ([]T, error) {
			var items []T
			for text := range strings.FieldsFuncSeq(s, func(r rune) bool { return r == ',' || r == '\n' }) {
				if text = strings.TrimSpace(text); text == "" {
					continue
				}
				if len(items) == maxItems {
					return nil, fmt.Errorf("more than %d items", maxItems)
				}
				v, err := item.Parse(text)
				if err != nil {
					return nil, fmt.Errorf("%.60q: %w", text, err)
				}
				items = append(items, v)
			}
			return items, nil
		},
	}
}

// Map reads a List of key=value pairs.
func Map() Kind[map[string]string] {
	pairs := List(Text(1024))
	return Kind[map[string]string]{
		Name: "a comma-separated list of key=value",
		Format: func(m map[string]string) string {
			var texts []string
			for k, v := range m {
				texts = append(texts, k+"="+v)
			}
			slices.Sort(texts)
			return pairs.Format(texts)
		},
		Parse: func(s string) (map[string]string, error) {
			texts, err := pairs.Parse(s)
			if err != nil {
				return nil, err
			}
			m := map[string]string{}
			for _, text := range texts {
				k, v, ok := strings.Cut(text, "=")
				k, v = strings.TrimSpace(k), strings.TrimSpace(v)
				if !ok || k == "" {
					return nil, fmt.Errorf("%.60q is not key=value", text)
				}
				if old, twice := m[k]; twice && old != v {
					return nil, fmt.Errorf("%.60q has two values", k)
				}
				m[k] = v
			}
			return m, nil
		},
	}
}
