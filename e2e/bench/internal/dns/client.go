package dns

import (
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
	// burst is how many of those the kernel cuts from one large datagram. That makes a query cheaper to send than to
	// answer, so the server's core is the one that is full.
	burst = 16
	// A query that has no answer this long after the last was sent is lost.
	patience = 200 * time.Millisecond
)

// load is what one run sends. dnsperf cannot: it has one source address, and tires before the faster servers do.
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
	// Lost counts truncated and failed answers too.
	Answers, Lost int
	// Latencies are measured only at a steady rate.
	Latencies []time.Duration
	// CPU is what the server used over Length, for both kinds of queries.
	CPU, Length time.Duration
	// Extra is how many extra queries were sent.
	Extra int
}

// client sends from all 65,536 /24s of the loopback range.
type client struct {
	Run
	load
	to unix.SockaddrInet4
	// socket is for the measured queries.
	socket, extraSocket int
	// sentAt is indexed by a query's id.
	sentAt        [1 << 16]time.Time
	sent, records int
	// sharing is set if the server runs on the client's core too.
	sharing bool
}

func (b *bench) run(s server, l load, length time.Duration) (Run, error) {
	c := &client{Run: Run{Length: length}, load: l, sharing: s.cores > 1}
	c.to = unix.SockaddrInet4{Addr: netip.MustParseAddr(s.ip).As4(), Port: 53}
	for _, socket := range []*int{&c.socket, &c.extraSocket} {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		if err != nil {
			return Run{}, err
		}
		defer unix.Close(fd)
		*socket = fd
	}
	level, option, value := unix.SOL_SOCKET, unix.SO_TIMESTAMPNS_NEW, 1
	if l.rate == 0 {
		level, option, value = unix.IPPROTO_UDP, unix.UDP_SEGMENT, len(l.measured.next())
	}
	if err := errors.Join(unix.SetsockoptInt(c.socket, level, option, value),
		unix.SetsockoptInt(c.socket, unix.SOL_SOCKET, unix.SO_RCVBUF, 4<<20)); err != nil {
		return Run{}, err
	}
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // The collector would run on the server's CPU.
	done := make(chan error, 1)
	process.GoOnOwnThread(func() { done <- c.drive(b.clientCPU) })
	err := <-done
	c.Lost = c.sent - c.Answers
	if err == nil && (c.Answers == 0 || c.records/c.Answers != l.measured.records) {
		err = fmt.Errorf("%d answers had %d records, not %d each", c.Answers, c.records, l.measured.records)
	}
	return c.Run, err
}

// drive spins, since sleeping would send the queries in bursts. They arrive at random, as from many clients.
func (c *client) drive(cpu int) error {
	var only unix.CPUSet
	only.Set(cpu)
	err := unix.SchedSetaffinity(0, &only)
	gap := func(rate int) time.Duration { return time.Duration(rand.ExpFloat64() * 1e9 / float64(rate)) }
	var due, extraDue time.Duration
	start := time.Now()
	for now := time.Duration(0); now < c.Length && err == nil; now = time.Since(start) {
		switch {
		case c.extraRate > 0 && now >= extraDue && (c.rate == 0 || extraDue < due):
			err = c.send(c.extraSocket, c.extra.next())
			extraDue += gap(c.extraRate)
			c.Extra++
		case c.rate > 0 && now >= due:
			err = errors.Join(c.ask(1), c.receive())
			due += gap(c.rate)
		case c.rate == 0 && c.sent-c.Answers <= window-burst:
			err = c.ask(burst)
		case c.rate == 0:
			if c.sharing {
				_, _ = unix.Poll([]unix.PollFd{{Fd: int32(c.socket), Events: unix.POLLIN}}, 1)
			}
			err = c.receive()
		}
	}
	for err == nil && c.Answers < c.sent && time.Since(start) < c.Length+patience {
		err = c.receive()
	}
	return err
}

func (c *client) ask(count int) error {
	queries, now := make([]byte, 0, 128*burst), time.Now()
	for range count {
		id := uint16(c.sent)
		queries = append(binary.BigEndian.AppendUint16(queries, id), c.measured.next()[2:]...)
		c.sentAt[id] = now
		c.sent++
	}
	return c.send(c.socket, queries)
}

func (c *client) send(socket int, query []byte) error {
	n := rand.Uint32()
	from := unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: [4]byte{127, byte(n >> 8), byte(n), 1}})
	return unix.Sendmsg(socket, query, from, &c.to, 0)
}

// receive reads up to a burst of waiting answers. The kernel stamped each as it came, so reading late adds no latency.
func (c *client) receive() (err error) {
	const rcodeAndTC = 0x020f
	var header, control = make([]byte, 12), make([]byte, 64)
	for range burst {
		if c.rate > 0 {
			_, _, _, _, err = unix.Recvmsg(c.socket, header, control, 0)
		} else { // This is cheaper, and no stamp is needed.
			_, err = unix.Read(c.socket, header)
		}
		if errors.Is(err, unix.EAGAIN) {
			return nil
		} else if err != nil {
			return err
		}
		if binary.BigEndian.Uint16(header[2:])&rcodeAndTC != dns.RcodeSuccess {
			continue
		}
		c.Answers++
		c.records += int(binary.BigEndian.Uint16(header[6:]))
		if c.rate > 0 {
			stamp := control[unix.CmsgLen(0):]
			at := time.Unix(int64(binary.NativeEndian.Uint64(stamp)), int64(binary.NativeEndian.Uint64(stamp[8:])))
			c.Latencies = append(c.Latencies, at.Sub(c.sentAt[binary.BigEndian.Uint16(header)]))
		}
	}
	return nil
}
