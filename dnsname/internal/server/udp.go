package server

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

const (
	batchSize = 32
	// receiveBuffer is large enough to queue queries during a garbage collection. The kernel may grant less.
	receiveBuffer = 4 << 20
	controlSize   = 128
)

// udpSocket reads and writes many datagrams per system call. The ipv4 package's batch calls work on sockets of either
// family.
type udpSocket struct {
	*ipv4.PacketConn
	// wildcard sockets must be told each reply's source address: on a machine
	// with several, the kernel may pick one that the client did not ask.
	wildcard bool
}

func listenUDP(addr netip.AddrPort) (*udpSocket, error) {
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(addr))
	if err != nil {
		return nil, err
	}
	_ = conn.SetReadBuffer(receiveBuffer)
	u := &udpSocket{PacketConn: ipv4.NewPacketConn(conn), wildcard: addr.Addr().IsUnspecified()}
	if u.wildcard && ipv6.NewPacketConn(conn).SetControlMessage(ipv6.FlagDst, true) != nil {
		if err := u.SetControlMessage(ipv4.FlagDst, true); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
	}
	return u, nil
}

func (s *Server) serveUDP() {
	in, out := make([]ipv4.Message, batchSize), make([]ipv4.Message, batchSize)
	for i := range in {
		in[i].Buffers = [][]byte{make([]byte, maxQuerySize)}
		out[i].Buffers = [][]byte{make([]byte, maxUDPSize)}
		if s.udp.wildcard {
			in[i].OOB = make([]byte, controlSize)
		}
	}
	var source sourceCache
	for {
		n, err := s.udp.ReadBatch(in, 0)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		now, replies := time.Now(), 0
		for i := range n {
			m, o := &in[i], &out[replies]
			packet := s.respondUDP(o.Buffers[0], m.Buffers[0][:m.N], addrPort(m.Addr).Addr(), now)
			if packet != nil {
				o.Buffers[0], o.Addr, o.OOB = packet, m.Addr, source.of(m.OOB[:m.NN])
				replies++
			}
		}
		for rest := out[:replies]; len(rest) > 0; {
			// If a write to one client fails, skip it and send the remaining replies.
			sent, _ := s.udp.WriteBatch(rest, 0)
			rest = rest[max(sent, 1):]
		}
	}
}

// sourceCache remembers the last control message, as nearly all queries come to
// the same address.
type sourceCache struct{ received, reply []byte }

// of returns the control message that sets a reply's source address to the query's destination.
func (c *sourceCache) of(received []byte) []byte {
	if bytes.Equal(received, c.received) {
		return c.reply
	}
	var (
		v4 ipv4.ControlMessage
		v6 ipv6.ControlMessage
	)
	_, _ = v4.Parse(received), v6.Parse(received)
	c.received = bytes.Clone(received)
	switch {
	case v6.Dst.To4() != nil:
		c.reply = (&ipv4.ControlMessage{Src: v6.Dst}).Marshal()
	case v6.Dst != nil:
		c.reply = (&ipv6.ControlMessage{Src: v6.Dst}).Marshal()
	default:
		c.reply = (&ipv4.ControlMessage{Src: v4.Dst}).Marshal()
	}
	return c.reply
}
