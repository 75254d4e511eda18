package escape

import "testing"

func TestText(t *testing.T) {
	for text, want := range map[string]string{
		`Größe "10" \n 名前`:       `Größe "10" \n 名前`,
		"a\nb\r\tc\x1b[2J\x00":   `a\nb\r\tc\x1b[2J\x00`,
		"\x7f\u009b\u202e\u2028": `\x7f\u009b\u202e\u2028`,
		"caf\xe9":                `caf\xe9`,
	} {
		if got := Text(text); got != want || Text(got) != got {
			t.Errorf("Text(%q) = %q, want %q", text, got, want)
		}
	}
}
