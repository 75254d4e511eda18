package dns

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"runtime/debug"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/spanlb/spanlb/e2e/internal/process"
)

const (
	// window is how many queries are kept in flight to saturate a server.
	window = 128
	// A query that has no answer this long after the last was sent is lost.
	patience = 200 * time.Millisecond
)

// load is what one run sends. dnsperf cannot: it has one source address, which the rate limit would hold back.
type load struct {
	// measured queries are sent at rate a second or, if that is 0, as fast as they are answered.
	measured queries
	rate     int
	// The answers to extra queries are not read.
	extra     queries
	extraRate int
}

// Run is what became of a load's measured queries.
type Run struct {
	Latencies []time.Duration
	// Lost counts truncated and failed answers too.
	Lost int
	// CPU is what the server used over Length, for both kinds of queries.
	CPU, Length time.Duration
	// Extra is how many extra queries were sent.
	Extra int
}

// client sends from all 65,536 /24s of the loopback range.
type client struct {
	Run
	to unix.SockaddrInet4
	// socket is for the measured queries.
	socket, extraSocket int
	// sentAt is indexed by a query's id.
	sentAt        [1 << 16]time.Time
	sent, records int
}

func (b *bench) run(ctx context.Context, s server, l load, length time.Duration) (Run, error) {
	c := &client{Run: Run{Length: length}, to: unix.SockaddrInet4{Addr: netip.MustParseAddr(s.ip).As4(), Port: 53}}
	for _, socket := range []*int{&c.socket, &c.extraSocket} {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return Run{}, err
		}
		defer unix.Close(fd)
		*socket = fd
	}
	before, err := s.cpu()
	if err := errors.Join(err, ctx.Err(), unix.SetsockoptInt(c.socket, unix.SOL_SOCKET, unix.SO_RCVBUF, 4<<20),
		unix.SetsockoptInt(c.socket, unix.SOL_SOCKET, unix.SO_TIMESTAMPNS_NEW, 1)); err != nil {
		return Run{}, err
	}
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // The collector would run on the server's CPU.
	done := make(chan error, 1)
	process.GoOnOwnThread(func() { done <- c.drive(l, b.clientCPU) })
	err = <-done
	after, cpuErr := s.cpu()
	answers := len(c.Latencies)
	c.CPU, c.Lost = after-before, c.sent-answers
	if err == nil && (answers == 0 || c.records/answers != l.measured.records) {
		err = fmt.Errorf("%d answers had %d records, not %d each", answers, c.records, l.measured.records)
	}
	return c.Run, errors.Join(err, cpuErr)
}

// drive spins, since sleeping would send the queries in bursts. They arrive at random, as from many clients.
func (c *client) drive(l load, cpu int) error {
	var only unix.CPUSet
	only.Set(cpu)
	err := unix.SchedSetaffinity(0, &only)
	gap := func(rate int) time.Duration { return time.Duration(rand.ExpFloat64() * 1e9 / float64(rate)) }
	var due, extraDue time.Duration
	start := time.Now()
	for now := time.Duration(0); now < c.Length && err == nil; now = time.Since(start) {
		switch {
		case l.extraRate > 0 && now >= extraDue && (l.rate == 0 || extraDue < due):
			err = c.send(c.extraSocket, l.extra.next())
			extraDue += gap(l.extraRate)
			c.Extra++
		case l.rate > 0 && now >= due:
			err = errors.Join(c.ask(l.measured.next()), c.receive())
			due += gap(l.rate)
		case l.rate == 0 && c.sent-len(c.Latencies) < window:
			err = c.ask(l.measured.next())
		case l.rate == 0:
			err = c.receive()
		}
	}
	for err == nil && len(c.Latencies) < c.sent && time.Since(start) < c.Length+patience {
		err = c.receive()
	}
	return err
}

func (c *client) ask(query []byte) error {
	id := uint16(c.sent)
	binary.BigEndian.PutUint16(query, id)
	c.sentAt[id] = time.Now()
	c.sent++
	return c.send(c.socket, query)
}

func (c *client) send(socket int, query []byte) error {
	n := rand.Uint32()
	from := unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: [4]byte{127, byte(n >> 8), byte(n), 1}})
	return unix.Sendmsg(socket, query, from, &c.to, 0)
}

// receive reads the answers that are waiting. The kernel stamped each as it came, so reading late adds no latency.
func (c *client) receive() error {
	const rcodeAndTC = 0x020f
	var header, control = make([]byte, 12), make([]byte, unix.CmsgSpace(16))
	for {
		if _, _, _, _, err := unix.Recvmsg(c.socket, header, control, unix.MSG_DONTWAIT); errors.Is(err, unix.EAGAIN) {
			return nil
		} else if err != nil {
			return err
		}
		if binary.BigEndian.Uint16(header[2:])&rcodeAndTC == dns.RcodeSuccess {
			stamp := control[unix.CmsgLen(0):]
			at := time.Unix(int64(binary.NativeEndian.Uint64(stamp)), int64(binary.NativeEndian.Uint64(stamp[8:])))
			c.Latencies = append(c.Latencies, at.Sub(c.sentAt[binary.BigEndian.Uint16(header)]))
			c.records += int(binary.BigEndian.Uint16(header[6:]))
		}
	}
}
