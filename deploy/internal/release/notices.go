package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

// noticesFile holds the licence texts that must be distributed with the linked code.
const noticesFile = "THIRD-PARTY-NOTICES"

var noticeName = regexp.MustCompile(
	`(?i)^(licen[cs]e|copying|copyright|notice|patents)([.-](txt|md|libyaml|mit|bsd|apache.*))?$`)

// linkedPackage is one object that `go list -deps -json` prints.
type linkedPackage struct {
	Dir, Root string
	Standard  bool
	Module    struct {
		Path, Version, Dir string
		Main               bool
	}
}

// notices gathers the licence files between each linked package and its module's root.
func (r release) notices(p platform) ([]byte, error) {
	listing, err := os.ReadFile(filepath.Join(r.binaries, p.OS, p.Architecture, "packages.json"))
	if err != nil {
		return nil, err
	}
	texts := map[string][]byte{}
	for packages := json.NewDecoder(bytes.NewReader(listing)); packages.More(); {
		var pkg linkedPackage
		if err := packages.Decode(&pkg); err != nil {
			return nil, fmt.Errorf("packages.json of %s/%s: %w", p.OS, p.Architecture, err)
		}
		if !pkg.Module.Main {
			if err := pkg.addNotices(texts); err != nil {
				return nil, err
			}
		}
	}
	out := bytes.NewBufferString(
		"spanlb includes the Go standard library (https://go.dev/LICENSE) and the modules below.\n")
	for _, title := range slices.Sorted(maps.Keys(texts)) {
		fmt.Fprintf(out, "\n==== %s\n\n%s\n", title, bytes.TrimSpace(texts[title]))
	}
	return out.Bytes(), nil
}

func (pkg linkedPackage) addNotices(texts map[string][]byte) error {
	name, root := pkg.Module.Path+" "+pkg.Module.Version, pkg.Module.Dir
	if pkg.Standard {
		name, root = "Go", pkg.Root
	}
	within, err := filepath.Rel(root, pkg.Dir)
	if err != nil {
		return err
	}
	// Some distributions keep Go's own licence elsewhere.
	found := pkg.Standard
	for done := false; !done; within, done = filepath.Dir(within), within == "." {
		files, err := os.ReadDir(filepath.Join(root, within))
		if err != nil {
			return err
		}
		for _, f := range files {
			if f.IsDir() || !noticeName.MatchString(f.Name()) {
				continue
			}
			path := filepath.Join(within, f.Name())
			if texts[name+": "+filepath.ToSlash(path)], err = os.ReadFile(filepath.Join(root, path)); err != nil {
				return err
			}
			found = true
		}
	}
	if !found {
		return fmt.Errorf(
			"module %s has no licence file, so it cannot be shipped; drop it, or add its file's name to noticeName",
			name)
	}
	return nil
}
