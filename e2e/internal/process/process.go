// Package process runs child processes that cannot outlive their parent, and
// reserves ports for them.
package process

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/spanlb/spanlb/e2e/internal/wait"
)

const (
	pollInterval = 50 * time.Millisecond
	tailBytes    = 3000
)

// Spec describes a child process.
type Spec struct {
	// Name is what errors call it; the program's name if empty.
	Name string
	// Argv is the program and its arguments.
	Argv []string
	// Dir is the working folder; the parent's if empty.
	Dir string
	// Env is the whole environment; the parent's if nil.
	Env []string
	// Log is a file to which both output streams are appended.
	Log string
	// Prepare runs on the thread that forks, which is used for nothing else afterwards. The child
	// inherits that thread's namespaces.
	Prepare func() error
}

// Process is a started child.
type Process struct {
	name string
	log  string
	cmd  *exec.Cmd
	done chan struct{}
	err  error
}

// Start starts a child. The kernel kills it when this process ends, however
// that happens.
func Start(spec Spec) (*Process, error) {
	log, err := os.OpenFile(spec.Log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(spec.Argv[0], spec.Argv[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = spec.Dir, spec.Env, log, log
	// In its own process group the child does not get Ctrl-C, so the parent decides the order of stopping.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	p := &Process{
		name: cmp.Or(spec.Name, filepath.Base(spec.Argv[0])), log: spec.Log, cmd: cmd, done: make(chan struct{}),
	}
	started := make(chan error)
	// The parent-death signal follows the forking thread, not the process, so
	// that thread must live exactly as long as the child.
	GoOnOwnThread(func() { p.run(spec.Prepare, started) })
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", p.name, err)
	}
	return p, nil
}

func (p *Process) run(prepare func() error, started chan<- error) {
	var err error
	if prepare != nil {
		err = prepare()
	}
	if err == nil {
		err = p.cmd.Start()
	}
	started <- err
	if err != nil {
		return
	}
	// The child's id cannot be reused until it is reaped, so until then it is safe to kill its
	// process group, and with it any grandchildren.
	var info unix.Siginfo
	for unix.Waitid(unix.P_PID, p.PID(), &info, unix.WEXITED|unix.WNOWAIT, nil) == unix.EINTR {
	}
	_ = syscall.Kill(-p.PID(), syscall.SIGKILL)
	p.err = p.cmd.Wait()
	close(p.done)
}

// PID is the child's process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// LogFile is the path of the child's output.
func (p *Process) LogFile() string { return p.log }

// Done is closed when the child has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Running reports whether the child has not ended yet.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Signal sends a signal, unless the child has ended.
func (p *Process) Signal(sig os.Signal) { _ = p.cmd.Process.Signal(sig) }

// Kill is kill -9. It returns when the child is gone.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// Stop sends SIGTERM, and kills the child if it is still there after grace.
func (p *Process) Stop(grace time.Duration) {
	p.Signal(syscall.SIGTERM)
	select {
	case <-p.done:
	case <-time.After(grace):
		p.Kill()
	}
}

// Wait waits for the child to end, and kills it if ctx ends first. It returns
// nil for exit status 0.
func (p *Process) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		p.Kill()
		return ctx.Err()
	case <-p.done:
	}
	if p.err != nil {
		return p.Ended()
	}
	return nil
}

// Ended describes how the child ended, with its last output. Call it after Done.
func (p *Process) Ended() error {
	return fmt.Errorf("%s ended (%s); the end of %s:\n%s", p.name, p.cmd.ProcessState, p.log, Tail(p.log))
}

// Await repeats check until it passes. It gives up when the child or ctx ends.
func (p *Process) Await(ctx context.Context, check func(context.Context) error) error {
	err := wait.Poll{Every: pollInterval}.For(ctx, func() error {
		err := check(ctx)
		if err != nil && !p.Running() {
			return wait.Abort(p.Ended())
		}
		return err
	})
	if err != nil && p.Running() {
		return fmt.Errorf("%s did not become ready: %w; the end of %s:\n%s", p.name, err, p.log, Tail(p.log))
	}
	return err
}

// Tail returns the last lines of a log file, or why it cannot be read.
func Tail(path string) string {
	f, err := os.Open(path)
	if err != nil {
		return err.Error()
	}
	defer f.Close()
	_, tooShort := f.Seek(-tailBytes, io.SeekEnd)
	text, err := io.ReadAll(f)
	if err != nil {
		return err.Error()
	}
	if _, rest, ok := bytes.Cut(text, []byte("\n")); ok && tooShort == nil && len(rest) > 0 {
		text = rest
	}
	return string(bytes.TrimSpace(text))
}
