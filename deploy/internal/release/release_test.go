package main

import (
	"bytes"
	"encoding/pem"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var (
	certificate = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte("public")})
	key         = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("secret")})
)

const linked = `{"Dir": ".", "Module": {"Main": true, "Dir": "."}}
{"Dir": "lib/forked/used", "Module": {"Path": "example.com/lib", "Version": "v1.0.0", "Dir": "lib"}}`

func inCheckout(t *testing.T) {
	t.Chdir(t.TempDir())
	for path, data := range map[string][]byte{
		"LICENSE": []byte("licence"), "key.pem": key, "both.pem": bytes.Join([][]byte{key, certificate}, nil),
		"dist/build/linux/amd64/spanlb": []byte("one"), "dist/build/linux/arm64/spanlb": []byte("other"),
		"dist/build/linux/amd64/packages.json": []byte(linked), "dist/build/linux/arm64/packages.json": []byte(linked),
		"lib/LICENSE.txt": []byte("the module's"), "lib/NOTICE": []byte("its notice"), "lib/license.go": []byte("code"),
		"lib/forked/LICENSE": []byte("the fork's"), "lib/forked/used/a.go": nil,
		"lib/unused/LICENSE": []byte("not linked"),
	} {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestTheSameInputGivesTheSameBytes(t *testing.T) {
	inCheckout(t)
	for command, file := range map[string]string{"dist": "checksums.txt", "image": "spanlb-image.tar"} {
		build := func(epoch string) []byte {
			args := []string{
				command, "-version=v1", "-epoch=" + epoch, "-ca-bundle=both.pem", "linux/amd64", "linux/arm64",
			}
			if err := run(args, io.Discard); err != nil {
				t.Fatal(err)
			}
			data, err := os.ReadFile(filepath.Join("dist", file))
			if err != nil {
				t.Fatal(err)
			}
			return data
		}
		if first := build("1"); !bytes.Equal(first, build("1")) || bytes.Equal(first, build("2")) {
			t.Errorf("%s does not depend on its input alone", file)
		}
	}
}

func TestAKeyStaysOutOfTheImage(t *testing.T) {
	inCheckout(t)
	if got, err := certificates("both.pem"); err != nil || !bytes.Equal(got, certificate) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestNoticesAreThoseOfTheLinkedCode(t *testing.T) {
	inCheckout(t)
	r, linux := release{binaries: "dist/build"}, platform{OS: "linux", Architecture: "amd64"}
	got, err := r.notices(linux)
	_, files, _ := strings.Cut(string(got), "\n")
	want := "\n==== example.com/lib v1.0.0: LICENSE.txt\n\nthe module's\n" +
		"\n==== example.com/lib v1.0.0: NOTICE\n\nits notice\n" +
		"\n==== example.com/lib v1.0.0: forked/LICENSE\n\nthe fork's\n"
	if err != nil || files != want {
		t.Errorf("got %q, %v; want %q", files, err, want)
	}
	for _, path := range []string{"lib/LICENSE.txt", "lib/NOTICE", "lib/forked/LICENSE"} {
		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := r.notices(linux); err == nil ||
		!strings.Contains(err.Error(), "example.com/lib v1.0.0 has no licence") {
		t.Errorf("got %v for a module with no licence", err)
	}
}

func TestBadArguments(t *testing.T) {
	inCheckout(t)
	for args, want := range map[string]string{
		"":                                "usage",
		"zip -version=v1 linux/amd64":     "usage",
		"dist -version=../v1 linux/amd64": `version "../v1"`,
		"dist -version=v1":                "no platform",
		"dist -version=v1 linux":          "want OS/ARCH",
		"dist -version=v1 linux/riscv64":  "no such file",
		"image -version=v1 -ca-bundle=key.pem linux/amd64":   "holds no PEM certificate",
		"image -version=v1 -ca-bundle=both.pem darwin/arm64": "an image is for linux",
	} {
		if err := run(strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", args, err, want)
		}
	}
}
