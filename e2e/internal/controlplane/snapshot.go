package controlplane

import (
	"context"
	"errors"
	"os"

	"github.com/spanlb/spanlb/e2e/internal/programs"
)

// Snapshot copies etcd's data to a folder. etcd and the API server are stopped meanwhile, so it is
// only for a control plane without Workloads.
func (c *ControlPlane) Snapshot(ctx context.Context, dir string) error {
	return c.whileDown(ctx, func() error { return os.CopyFS(dir, os.DirFS(c.file(etcdData))) })
}

// Restore replaces etcd's data with a snapshot, including the resource versions.
func (c *ControlPlane) Restore(ctx context.Context, dir string) error {
	return c.whileDown(ctx, func() error {
		return errors.Join(os.RemoveAll(c.file(etcdData)), os.CopyFS(c.file(etcdData), os.DirFS(dir)))
	})
}

func (c *ControlPlane) whileDown(ctx context.Context, work func() error) error {
	c.StopAPIServer()
	c.kill(programs.Etcd)
	if err := errors.Join(work(), os.RemoveAll(c.file(etcdSocket)), os.RemoveAll(c.file(etcdPeerSocket))); err != nil {
		return err
	}
	if err := c.startEtcd(ctx); err != nil {
		return err
	}
	return c.StartAPIServer(ctx)
}
