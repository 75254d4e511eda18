// Package must has the steps that tests share and that end a test if they fail.
package must

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// OK ends the test on an error.
func OK(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Read returns a file's content.
func Read(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	OK(t, err)
	return string(text)
}

// Write writes a file in dir and returns its path.
func Write(t testing.TB, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	OK(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// Program finds a program on PATH. hint says how to install it.
func Program(t testing.TB, name, hint string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("%s is not on PATH: %s", name, hint)
	}
	return path
}
