// Command release packs built binaries into archives or an OCI image. It uses
// no network and no container engine, and the same input gives the same bytes.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

const usage = "usage: release dist|image [flags] OS/ARCH [OS/ARCH...]"

// A version is also an image's tag and part of a file's name.
var validVersion = regexp.MustCompile(`^\w[\w.-]{0,127}$`)

type release struct {
	version       string
	time          time.Time
	binaries, out string
	license       []byte
	platforms     []platform
	log           io.Writer
}

type platform struct {
	Architecture string `json:"architecture"`
	OS           string `json:"os"`
}

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func run(args []string, log io.Writer) (err error) {
	if len(args) == 0 {
		return errors.New(usage)
	}
	r := release{log: log}
	flags := flag.NewFlagSet("release", flag.ContinueOnError)
	flags.StringVar(&r.version, "version", "", "the version")
	flags.StringVar(&r.binaries, "binaries", "dist/build",
		"the folder that holds OS/ARCH/spanlb and OS/ARCH/packages.json")
	flags.StringVar(&r.out, "out", "dist", "the folder to write to")
	epoch := flags.Int64("epoch", 0, "the Unix time of every file")
	license := flags.String("license", "LICENSE", "the licence file")
	name := flags.String("name", "localhost/spanlb", "the image's name, without a tag")
	bundle := flags.String("ca-bundle", "", "the image's CA certificates; this machine's if empty")
	if err := flags.Parse(args[1:]); err != nil {
		return err
	}
	if !validVersion.MatchString(r.version) {
		return fmt.Errorf("version %q: want up to 128 letters, digits, dots, hyphens and underscores", r.version)
	}
	r.time = time.Unix(*epoch, 0).UTC()
	if r.platforms, err = parsePlatforms(flags.Args()); err != nil {
		return err
	}
	if r.license, err = os.ReadFile(*license); err != nil {
		return err
	}
	switch args[0] {
	case "dist":
		return r.dist()
	case "image":
		return r.image(*name, *bundle)
	}
	return errors.New(usage)
}

func parsePlatforms(args []string) (platforms []platform, err error) {
	if len(args) == 0 {
		return nil, errors.New("no platform: name one such as linux/amd64")
	}
	for _, arg := range args {
		system, architecture, _ := strings.Cut(arg, "/")
		if system == "" || architecture == "" {
			return nil, fmt.Errorf("platform %q: want OS/ARCH, such as linux/amd64", arg)
		}
		platforms = append(platforms, platform{OS: system, Architecture: architecture})
	}
	return platforms, nil
}

func (r release) binary(p platform) ([]byte, error) {
	return os.ReadFile(filepath.Join(r.binaries, p.OS, p.Architecture, "spanlb"))
}

func (r release) write(name string, data []byte) error {
	if err := os.MkdirAll(r.out, 0o755); err != nil {
		return err
	}
	path := filepath.Join(r.out, name)
	if err := os.WriteFile(path, data, 0o644); err != nil {
		return err
	}
	_, err := fmt.Fprintln(r.log, path)
	return err
}
