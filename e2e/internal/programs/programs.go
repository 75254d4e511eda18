// Package programs finds the Kubernetes programs that the sandbox runs, and
// installs pinned versions of those that are missing.
package programs

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// The pinned versions. conda-forge has no etcd as new as Kubernetes' own.
const (
	KubernetesVersion = "1.34.3"
	etcdVersion       = "3.6.5"
	condaEtcdVersion  = "3.4.16"
)

// Program is the file name of a program.
type Program string

// The programs that the sandbox uses.
const (
	Etcd              Program = "etcd"
	APIServer         Program = "kube-apiserver"
	Scheduler         Program = "kube-scheduler"
	ControllerManager Program = "kube-controller-manager"
	KubeProxy         Program = "kube-proxy"
	Kubectl           Program = "kubectl"
)

var all = []Program{Etcd, APIServer, Scheduler, ControllerManager, KubeProxy, Kubectl}

// Paths holds the absolute path of each program.
type Paths map[Program]string

// Finder looks for a program in KUBEBUILDER_ASSETS, then PATH, then its cache.
// It fills the cache from conda-forge if there is a micromamba, else from the
// official releases. Any number of processes may share a cache. The zero value
// is ready for use.
type Finder struct {
	// Cache is $SPANLB_CACHE or the user's cache folder, if empty.
	Cache string
	// Progress receives messages about installations; os.Stderr if nil.
	Progress io.Writer

	// Tests replace the release sites.
	kubernetesSite, etcdSite string
}

// Find returns the paths of the wanted programs.
func (f Finder) Find(ctx context.Context, wanted ...Program) (Paths, error) {
	paths := Paths{}
	paths.lookIn(os.Getenv("KUBEBUILDER_ASSETS"), wanted)
	for _, p := range paths.missing(wanted) {
		paths.look(p, string(p))
	}
	if len(paths.missing(wanted)) == 0 {
		return paths, nil
	}
	if err := f.setDefaults(); err != nil {
		return nil, err
	}
	if f.lookInCache(paths, wanted) {
		return paths, nil
	}
	return paths, f.install(ctx, paths, wanted)
}

// Folder returns one folder that holds every program, fit for KUBEBUILDER_ASSETS.
func (f Finder) Folder(ctx context.Context) (string, error) {
	paths, err := f.Find(ctx, all...)
	if err != nil {
		return "", err
	}
	dir := filepath.Dir(paths[Etcd])
	if !slices.ContainsFunc(all, func(p Program) bool { return filepath.Dir(paths[p]) != dir }) {
		return dir, nil
	}
	if err := f.setDefaults(); err != nil {
		return "", err
	}
	// The folder is named after a hash of its targets, so its links never have to change while
	// another process uses them.
	dir = filepath.Join(f.Cache, fmt.Sprintf("links-%.6x", sha256.Sum256(fmt.Append(nil, paths))))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	for p, path := range paths {
		if err := os.Symlink(path, filepath.Join(dir, string(p))); err != nil && !errors.Is(err, os.ErrExist) {
			return "", err
		}
	}
	return dir, nil
}

func (f *Finder) setDefaults() error {
	if f.Progress == nil {
		f.Progress = os.Stderr
	}
	if f.Cache == "" {
		f.Cache = os.Getenv("SPANLB_CACHE")
	}
	if f.Cache == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return fmt.Errorf("no folder for the Kubernetes programs: %w; set SPANLB_CACHE", err)
		}
		f.Cache = filepath.Join(base, "spanlb")
	}
	cache, err := filepath.Abs(f.Cache)
	f.Cache = cache
	return err
}

func (f Finder) cached(source string) string {
	return filepath.Join(f.Cache, fmt.Sprintf("kubernetes-%s-%s-%s", KubernetesVersion, runtime.GOARCH, source))
}

// lookInCache reports whether nothing is missing any more.
func (f Finder) lookInCache(paths Paths, wanted []Program) bool {
	if _, err := os.Stat(f.condaMarker()); err == nil {
		paths.lookIn(filepath.Join(f.cached("conda"), "bin"), wanted)
	}
	paths.lookIn(f.cached("release"), wanted)
	return len(paths.missing(wanted)) == 0
}

func (f Finder) install(ctx context.Context, paths Paths, wanted []Program) error {
	unlock, err := f.lock(ctx)
	if err != nil {
		return fmt.Errorf("cannot use the cache %s: %w; set SPANLB_CACHE to a writable folder", f.Cache, err)
	}
	defer unlock()
	// Whoever held the lock may have done the work.
	if f.lookInCache(paths, wanted) {
		return nil
	}
	condaErr := f.fromConda(ctx)
	if f.lookInCache(paths, wanted) {
		return nil
	}
	releaseErr := f.fromReleases(ctx, paths.missing(wanted))
	if f.lookInCache(paths, wanted) {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("cannot find or install %s.\n  conda-forge: %w\n  official releases: %w\n"+
		"Install micromamba, or put Kubernetes %s and etcd on PATH or in the folder that KUBEBUILDER_ASSETS names",
		names(paths.missing(wanted)), condaErr, releaseErr, KubernetesVersion)
}

func (paths Paths) lookIn(dir string, wanted []Program) {
	if dir == "" {
		return
	}
	for _, p := range paths.missing(wanted) {
		paths.look(p, dir+"/"+string(p))
	}
}

func (paths Paths) look(p Program, file string) {
	if found, err := exec.LookPath(file); err == nil {
		if abs, err := filepath.Abs(found); err == nil {
			paths[p] = abs
		}
	}
}

func (paths Paths) missing(wanted []Program) []Program {
	return slices.DeleteFunc(slices.Clone(wanted), func(p Program) bool { return paths[p] != "" })
}

func names(programs []Program) string {
	list := make([]string, len(programs))
	for i, p := range programs {
		list[i] = string(p)
	}
	return strings.Join(list, ", ")
}
