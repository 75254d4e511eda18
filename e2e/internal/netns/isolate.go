// Package netns builds a network of Linux namespaces without privileges, with
// the real kube-proxy on each node and each Pod a process.
//
// A program first calls [Isolate]. Its own network namespace then has no way
// out, and is the router between the nodes:
//
//	client, balancers, API server ── eth0 node ── eth0 Pod
//	                              └─ eth0 node ── eth0 Pod
//
// It needs the programs ip and nft.
package netns

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
)

// outerVariable passes the original network namespace to the re-executed process.
const outerVariable = "SPANLB_OUTER_NETNS"

// isolated is set once the process has its own network namespace. Until then this package refuses
// to act, so it cannot change the machine's real network.
var isolated bool

// Isolated reports whether [Isolate] has returned nil.
func Isolated() bool { return isolated }

// Isolate runs this program again from its start, in a new user, network and
// mount namespace. In the first run it never returns, unless with an error: it
// passes signals on and exits as the second does. In the second it returns nil.
func Isolate() error {
	here, err := os.Readlink("/proc/self/ns/net")
	if err != nil {
		return err
	}
	if outer := os.Getenv(outerVariable); outer == "" || outer == here {
		return runIsolated(here)
	}
	// Unset it, so that child processes do not conclude that they have been re-executed too.
	if err := os.Unsetenv(outerVariable); err != nil {
		return err
	}
	isolated = true
	return Root().prepare()
}

func runIsolated(here string) error {
	// Debian keeps these out of an ordinary user's PATH.
	if err := os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin"); err != nil {
		return err
	}
	for program, pkg := range map[string]string{"ip": "iproute2", "nft": "nftables"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("network namespaces need the program %s: install the package %s", program, pkg)
		}
	}
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: os.Args, Env: append(os.Environ(), outerVariable+"="+here),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
			Pdeathsig:   syscall.SIGKILL,
		},
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	defer signal.Stop(signals)
	runtime.LockOSThread() // for Pdeathsig
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("cannot create a user namespace: %w; see the sysctls user.max_user_namespaces and "+
			"kernel.apparmor_restrict_unprivileged_userns", err)
	}
	go func() {
		for sig := range signals {
			_ = cmd.Process.Signal(sig) // it may have ended
		}
	}()
	var exit *exec.ExitError
	if err := cmd.Wait(); err != nil && !errors.As(err, &exit) {
		return err
	}
	os.Exit(cmd.ProcessState.ExitCode())
	return nil
}
