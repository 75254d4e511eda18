package netns

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/spanlb/spanlb/e2e/internal/process"
)

var errNotIsolated = errors.New(
	"not in a network namespace of its own: call netns.Isolate, or sandbox.MainIsolated in a test")

// Namespace is a network namespace: one host on the network.
type Namespace struct {
	// file is nil for the root. Holding it open keeps the namespace alive.
	file *os.File
	// closing keeps the descriptor from being reused while ip is told its number.
	closing sync.RWMutex
}

// Root is the namespace of this process.
func Root() *Namespace { return &Namespace{} }

// New makes a host that forwards packets, and has only its loopback interface.
func New() (*Namespace, error) {
	ns := &Namespace{}
	err := Root().Do(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("create a network namespace: %w", err)
		}
		ns.file, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := ns.prepare(); err != nil {
		return nil, errors.Join(err, ns.Close())
	}
	return ns, nil
}

func (ns *Namespace) prepare() error {
	for name, value := range map[string]string{
		"ipv4/ip_forward": "1", "ipv6/conf/all/forwarding": "1",
		// A new namespace inherits these from the machine.
		"ipv4/conf/all/rp_filter": "0", "ipv4/conf/default/rp_filter": "0",
		// Duplicate address detection would hold every new address back for a second.
		"ipv6/conf/all/accept_dad": "0", "ipv6/conf/default/accept_dad": "0",
	} {
		if err := ns.Sysctl(name, value); err != nil {
			return err
		}
	}
	return ns.IP("link set lo up")
}

// Close releases the namespace. The kernel deletes it, with its links, once no process is in it.
func (ns *Namespace) Close() error {
	ns.closing.Lock()
	defer ns.closing.Unlock()
	return ns.file.Close()
}

// enter moves the calling thread into the namespace permanently.
func (ns *Namespace) enter() error {
	if !isolated {
		return errNotIsolated
	}
	if ns.file == nil {
		return nil
	}
	ns.closing.RLock()
	defer ns.closing.RUnlock()
	return os.NewSyscallError("setns", unix.Setns(int(ns.file.Fd()), unix.CLONE_NEWNET))
}

// Do runs fn in the namespace. Sockets and processes that fn itself makes stay
// there; goroutines that it starts do not.
func (ns *Namespace) Do(fn func() error) error {
	result := make(chan error)
	process.GoOnOwnThread(func() {
		err := ns.enter()
		if err == nil {
			err = fn()
		}
		result <- err
	})
	return <-result
}

// Sysctl sets a value below /proc/sys/net, such as "ipv4/ip_forward".
func (ns *Namespace) Sysctl(name, value string) error {
	return ns.Do(func() error { return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0) })
}

// IP runs commands of the ip program, such as "route add default via 10.1.0.1".
func (ns *Namespace) IP(commands ...string) error {
	script := strings.Join(commands, "\n")
	if _, err := ns.run(context.Background(), script+"\n", "ip", "-batch", "-"); err != nil {
		return fmt.Errorf("%w\n%s", err, script)
	}
	return nil
}

// Run runs a program to its end and returns its output.
func (ns *Namespace) Run(ctx context.Context, argv ...string) (string, error) {
	return ns.run(ctx, "", argv...)
}

func (ns *Namespace) run(ctx context.Context, input string, argv ...string) (string, error) {
	var out bytes.Buffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &out, &out
	cmd.SysProcAttr = &unix.SysProcAttr{Pdeathsig: unix.SIGKILL}
	if err := ns.Do(cmd.Run); err != nil {
		return out.String(), fmt.Errorf("%s: %w: %s", argv[0], err, bytes.TrimSpace(out.Bytes()))
	}
	return out.String(), nil
}

// Start starts a program that keeps running. The caller stops it.
func (ns *Namespace) Start(spec process.Spec) (*process.Process, error) {
	spec.Prepare = ns.enter
	return process.Start(spec)
}

// Dial connects from the namespace to an IP address and port. It fits
// [net/http.Transport.DialContext].
func (ns *Namespace) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	// Looking a name up, or racing two addresses, would happen on other threads.
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, err
	}
	dial := func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	}
	if ns.file == nil && isolated {
		err = dial()
	} else {
		err = ns.Do(dial)
	}
	return conn, err
}

// Link joins two namespaces with a veth pair. Both interfaces are up and have no address.
func Link(a *Namespace, inA string, b *Namespace, inB string) error {
	b.closing.RLock()
	peer := fmt.Sprint(os.Getpid())
	if b.file != nil {
		peer = fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), b.file.Fd())
	}
	err := a.IP(fmt.Sprintf("link add name %s up type veth peer name %s netns %s", inA, inB, peer))
	b.closing.RUnlock()
	if err != nil {
		return err
	}
	return b.IP("link set dev " + inB + " up")
}

// Switch is an Ethernet segment, for hosts that must see each other's ARP and NDP.
type Switch struct {
	ns *Namespace
}

// NewSwitch makes a switch without ports.
func NewSwitch() (*Switch, error) {
	ns, err := New()
	if err != nil {
		return nil, err
	}
	if err := ns.IP("link add name switch up type bridge mcast_snooping 0"); err != nil {
		return nil, errors.Join(err, ns.Close())
	}
	return &Switch{ns}, nil
}

// Plug gives a host an interface on the switch, with addresses such as "10.1.0.2/24".
func (s *Switch) Plug(host *Namespace, name string, addresses ...string) error {
	port := newLinkName()
	if err := Link(s.ns, port, host, name); err != nil {
		return err
	}
	var commands []string
	for _, a := range addresses {
		commands = append(commands, fmt.Sprintf("address add %s dev %s", a, name))
	}
	return errors.Join(s.ns.IP("link set dev "+port+" master switch"), host.IP(commands...))
}

// Close removes the switch and every interface on it.
func (s *Switch) Close() error { return s.ns.Close() }
