// Package manifests reads Kubernetes objects from YAML and JSON files, and reports errors with their file and line.
package manifests

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/orchestrator/internal/command/snapshot"
)

const (
	// Parsing takes some twenty times a file's size in memory.
	maxFileBytes = 64 << 20
	maxFiles     = 10_000
	maxNotes     = 20
)

// Error is an error at one line of a file.
type Error struct {
	File  string
	Line  int
	Cause string
}

func (e *Error) Error() string { return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Cause) }

// Read reads files, folders and, for "-", stdin. An object that names no namespace gets the given one. The notes are
// warnings about input that was accepted.
func Read(paths []string, stdin io.Reader, namespace string) (_ *snapshot.Snapshot, notes []string, err error) {
	r := reader{namespace: namespace, objects: map[identity]object{}}
	for _, path := range paths {
		if path == "-" {
			err = r.stream("stdin", stdin, false)
		} else {
			err = r.path(path)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	if extra := len(r.notes) - maxNotes; extra > 0 {
		r.notes = append(r.notes[:maxNotes], fmt.Sprintf("and %d more notes", extra))
	}
	return r.snapshot(), r.notes, nil
}

type reader struct {
	namespace string
	objects   map[identity]object
	notes     []string
	files     int
}

func (r *reader) path(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return unreadable(path, err)
	}
	if !info.IsDir() {
		return r.file(path, false)
	}
	before := r.files
	err = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		hidden := name != "." && strings.HasPrefix(filepath.Base(name), ".")
		switch {
		case err != nil:
			return unreadable(filepath.Join(path, name), err)
		case hidden && entry.IsDir():
			return fs.SkipDir
		case hidden || entry.IsDir() ||
			!slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
			return nil
		}
		return r.file(filepath.Join(path, name), true)
	})
	if err == nil && r.files == before {
		return fmt.Errorf("%s: the folder has no .yaml, .yml or .json file", path)
	}
	return err
}

func (r *reader) file(path string, inFolder bool) error {
	if r.files++; r.files > maxFiles {
		return fmt.Errorf("%s: more than %d files; name a smaller folder", path, maxFiles)
	}
	f, err := os.Open(path)
	if err != nil {
		return unreadable(path, err)
	}
	defer f.Close()
	return r.stream(path, f, inFolder)
}

func (r *reader) stream(name string, in io.Reader, inFolder bool) error {
	data, err := io.ReadAll(io.LimitReader(in, maxFileBytes+1))
	if err != nil {
		return unreadable(name, err)
	}
	if len(data) > maxFileBytes {
		return fmt.Errorf("%s: larger than %d MiB; split it, or plan against the cluster with --live",
			name, maxFileBytes>>20)
	}
	f := &file{reader: r, name: name, inFolder: inFolder, steps: stepsPerByte*len(data) + baseSteps}
	text, err := f.text(data)
	if err == nil && strings.TrimSpace(text) == "" {
		// A failed export often leaves an empty file.
		f.note(1, "it is empty")
	} else if err == nil {
		err = f.documents(text)
	}
	if e, ok := errors.AsType[*Error](err); ok && strings.Contains(lineAt(text, e.Line), "{{") {
		e.Cause += "; if this is a template, render it first, as with `helm template`"
	}
	return err
}

func unreadable(path string, err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		err = e.Err
	}
	return fmt.Errorf("%s: %w", path, err)
}

// file holds the state for reading one file.
type file struct {
	*reader
	name string
	// inFolder is set for a file found in a folder. It may not be a manifest, such as a chart's values.yaml.
	inFolder bool
	// steps is how many more values may be visited: aliases can make a small
	// file stand for a huge one.
	steps int
}

func (f *file) errorAt(line int, format string, args ...any) error {
	return &Error{File: f.name, Line: cmp.Or(line, 1), Cause: fmt.Sprintf(format, args...)}
}

func (f *file) note(line int, format string, args ...any) {
	f.notes = append(f.notes, f.errorAt(line, format, args...).Error())
}
