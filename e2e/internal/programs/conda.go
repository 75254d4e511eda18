package programs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/spanlb/spanlb/e2e/internal/process"
)

// condaMarker is written last, and tells a complete installation from an interrupted one. A conda
// prefix cannot be built elsewhere and then renamed.
func (f Finder) condaMarker() string { return filepath.Join(f.cached("conda"), "complete") }

func (f Finder) fromConda(ctx context.Context) error {
	micromamba, err := exec.LookPath("micromamba")
	if err != nil {
		return errors.New("micromamba is not on PATH")
	}
	prefix := f.cached("conda")
	fmt.Fprintf(f.Progress, "Installing Kubernetes %s and etcd from conda-forge into %s\n", KubernetesVersion, prefix)
	log := prefix + ".log"
	if err := errors.Join(os.RemoveAll(prefix), os.RemoveAll(log)); err != nil {
		return err
	}
	installer, err := process.Start(process.Spec{Log: log, Argv: []string{
		micromamba, "create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge",
		"kubernetes-server=" + KubernetesVersion, "kubernetes-client=" + KubernetesVersion, "etcd=" + condaEtcdVersion,
	}})
	if err != nil {
		return err
	}
	if err := installer.Wait(ctx); err != nil {
		return err
	}
	installed := Paths{}
	installed.lookIn(filepath.Join(prefix, "bin"), all)
	if missing := installed.missing(all); len(missing) > 0 {
		return fmt.Errorf("the packages lack %s", names(missing))
	}
	return os.WriteFile(f.condaMarker(), nil, 0o644)
}
