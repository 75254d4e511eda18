package cli

import (
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
)

// printable escapes control characters as JSON's \uXXXX, so that output cannot control a terminal. Go's JSON and log
// encoders let some through, such as DEL, the C1 controls and the bidirectional overrides.
type printable struct{ to io.Writer }

func (p printable) Write(text []byte) (int, error) {
	out := make([]byte, 0, len(text))
	for _, r := range string(text) {
		if unicode.IsGraphic(r) || r == '\n' || r == '\t' {
			out = append(out, string(r)...)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	if _, err := p.to.Write(out); err != nil {
		return 0, err
	}
	return len(text), nil
}
