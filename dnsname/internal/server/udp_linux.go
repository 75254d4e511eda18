package server

import (
	"errors"
	"net"
	"net/netip"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// maxSockets bounds the buffers on a large machine.
	maxSockets = 16
	// floodBatches full ones in a row take a few milliseconds.
	floodBatches = 32
)

// openUDP opens a socket for each core. The kernel spreads clients over them by address and port.
func openUDP(addr netip.AddrPort) ([]*net.UDPConn, error) {
	count := min(runtime.GOMAXPROCS(0), maxSockets)
	// The first offers to share the port only once it is bound, so that it fails if another program has the port.
	first, err := listenUDP(net.ListenConfig{}, addr, receiveBuffer/count)
	if err != nil {
		return nil, err
	}
	raw, err := first.SyscallConn()
	if err == nil {
		err = raw.Control(setOptions)
	}
	if err != nil {
		return nil, errors.Join(err, first.Close())
	}
	conns := []*net.UDPConn{first}
	shared := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error { return c.Control(setOptions) }}
	for len(conns) < count {
		conn, err := listenUDP(shared, addr, receiveBuffer/count)
		if err != nil { // A sandbox's kernel may not share ports. The first socket then gets every query.
			break
		}
		conns = append(conns, conn)
	}
	return conns, nil
}

// setOptions sets what the server is faster with, and works without.
func setOptions(fd uintptr) {
	_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)
	// Never fragment, as RFC 9715 advises, whatever a forged ICMP message says. That also saves making an IPv4 id.
	_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_PROBE)
}

// mmsghdr is the kernel's struct of that name.
type mmsghdr struct {
	unix.Msghdr
	length uint32
}

// batcher moves many datagrams with each system call. The ipv4 package's batch calls allocate an address for each.
type batcher struct {
	batch   [batchSize]datagram
	in, out [batchSize]mmsghdr
	unsent  []mmsghdr
	buffers [batchSize]struct {
		client  unix.RawSockaddrInet6
		in, out unix.Iovec
		control [controlSize]byte
		query   [maxQuerySize]byte
	}
}

// exchangeUDP has answer fill in the replies to each batch of queries, and sends them, until conn is closed.
func exchangeUDP(conn *net.UDPConn, answer func([]datagram)) {
	b := newBatcher()
	raw, err := conn.SyscallConn()
	send := b.send
	fullBatches := 0
	serveBatch := func(fd uintptr) bool {
		batch := b.receive(fd)
		answer(batch)
		b.queue(batch)
		_ = raw.Write(send) // If conn is closed, Read fails next.
		if len(batch) < batchSize {
			fullBatches = 0
			return false // The queue is empty, so Read is to wait for the next datagram.
		}
		// In a flood this goroutine never waits, and must be preempted for others to run. Go's monitor thread does
		// that, but may be asleep until it is told of a system call.
		if fullBatches++; fullBatches%floodBatches == 0 {
			_, _, _ = unix.Syscall(unix.SYS_GETPID, 0, 0, 0)
		}
		return true
	}
	for err == nil {
		err = raw.Read(serveBatch)
	}
}

// mmsg makes a call that never blocks, so it does not tell Go's scheduler. That would wake the monitor thread for each
// query, and move the work to a new thread during each large batch.
func mmsg(call, fd uintptr, messages []mmsghdr) (int, syscall.Errno) {
	n, _, errno := unix.RawSyscall6(call, fd, uintptr(unsafe.Pointer(&messages[0])), uintptr(len(messages)),
		unix.MSG_DONTWAIT, 0, 0)
	return max(int(n), 0), errno
}

func newBatcher() *batcher {
	b := new(batcher)
	for i := range b.buffers {
		buf := &b.buffers[i]
		buf.in.Base = &buf.query[0]
		buf.in.SetLen(len(buf.query))
		b.in[i].Msghdr = unix.Msghdr{
			Name: (*byte)(unsafe.Pointer(&buf.client)), Iov: &buf.in, Iovlen: 1, Control: &buf.control[0],
		}
		b.in[i].resetLengths()
	}
	return b
}

// resetLengths gives the sizes of the buffers, which the kernel replaces with what it has used.
func (h *mmsghdr) resetLengths() {
	h.Namelen = unix.SizeofSockaddrInet6
	h.SetControllen(controlSize)
}

func (b *batcher) receive(fd uintptr) []datagram {
	n, _ := mmsg(unix.SYS_RECVMMSG, fd, b.in[:])
	for i := range n {
		buf, d := &b.buffers[i], &b.batch[i]
		d.query, d.destination = buf.query[:b.in[i].length], buf.control[:b.in[i].Controllen]
		if buf.client.Family == unix.AF_INET {
			d.client = netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(&buf.client)).Addr)
		} else {
			d.client = netip.AddrFrom16(buf.client.Addr).Unmap()
		}
	}
	return b.batch[:n]
}

// queue addresses the replies, and makes the queries' headers ready for the next batch.
func (b *batcher) queue(batch []datagram) {
	b.unsent = b.out[:0]
	for i := range batch {
		if d, data := &batch[i], &b.buffers[i].out; len(d.reply) > 0 {
			data.Base = &d.reply[0]
			data.SetLen(len(d.reply))
			h := b.in[i]
			h.Iov, h.Control = data, unsafe.SliceData(d.source)
			h.SetControllen(len(d.source))
			b.unsent = append(b.unsent, h)
		}
		b.in[i].resetLengths()
	}
}

// send returns false if it must wait for room.
func (b *batcher) send(fd uintptr) bool {
	for len(b.unsent) > 0 {
		sent, errno := mmsg(unix.SYS_SENDMMSG, fd, b.unsent)
		if errno == unix.EAGAIN {
			return false
		}
		// If a write to one client fails, skip it and send the remaining replies.
		b.unsent = b.unsent[max(sent, 1):]
	}
	return true
}
