package server

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func TestThePortIsSharedOnlyAmongOneServersSockets(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	s := listen(t, testZone(), Options{})
	defer s.Close()
	if len(s.udp) != 4 {
		t.Errorf("%d sockets for 4 cores", len(s.udp))
	}
	if _, err := Listen(s.Addr().String(), testZone(), Options{}); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("a second server: %v", err)
	}

	willing := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error { return c.Control(setOptions) }}
	other, err := listenUDP(willing, netip.MustParseAddrPort("127.0.0.1:0"), receiveBuffer)
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	if _, err := openUDP(addrPort(other.LocalAddr())); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("beside a program that would share its port: %v", err)
	}
}

// idle waits with neither a Go timer nor a system call at its end, as a server waits for a query. Go's monitor thread
// is asleep afterwards.
func idle(t *testing.T) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK)
	if err != nil {
		t.Fatal(err)
	}
	timer := os.NewFile(uintptr(fd), "timer")
	t.Cleanup(func() { _ = timer.Close() })
	raw, _ := timer.SyscallConn()
	waited := false
	if err := raw.Read(func(uintptr) bool {
		if waited {
			return true
		}
		waited = true
		return unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: unix.Timespec{Nsec: 50e6}}, nil) != nil
	}); err != nil {
		t.Fatal(err)
	}
}

// A socket that answers itself is flooded for as long as it does.
func TestAFloodLetsOtherGoroutinesRunAndCloseTheSocket(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	conn, err := listenUDP(net.ListenConfig{}, netip.MustParseAddrPort("127.0.0.1:0"), receiveBuffer)
	if err != nil {
		t.Fatal(err)
	}
	for range 2 * batchSize {
		if _, err := conn.WriteTo([]byte{1}, conn.LocalAddr()); err != nil {
			t.Fatal(err)
		}
	}
	idle(t)
	batches := 0
	exchangeUDP(conn, func(batch []datagram) {
		for i := range batch {
			batch[i].reply = batch[i].query
		}
		if batches++; batches == 10 {
			go conn.Close()
		} else if batches == 50_000 {
			t.Fatal("the socket is still open")
		}
	})
}
