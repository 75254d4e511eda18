package server

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

const (
	batchSize = 32
	// receiveBuffer, over all sockets, queues queries during a garbage collection. The kernel may grant less.
	receiveBuffer = 4 << 20
	controlSize   = 128
	maxSources    = 64
)

// datagram is a query with its reply. Its memory is used again for each batch.
type datagram struct {
	query  []byte
	client netip.Addr
	// destination is the control message that says which address was asked, on a wildcard socket.
	destination []byte
	// reply is empty for none. source is the control message to send it with.
	reply, source []byte
}

// listenUDP opens one socket. A wildcard socket must be told each reply's source address: on a machine with several,
// the kernel may pick one that the client did not ask.
func listenUDP(config net.ListenConfig, addr netip.AddrPort, buffer int) (*net.UDPConn, error) {
	packetConn, err := config.ListenPacket(context.Background(), "udp", addr.String())
	if err != nil {
		return nil, err
	}
	conn, _ := packetConn.(*net.UDPConn)
	_ = conn.SetReadBuffer(buffer)
	if addr.Addr().IsUnspecified() && ipv6.NewPacketConn(conn).SetControlMessage(ipv6.FlagDst, true) != nil {
		if err := ipv4.NewPacketConn(conn).SetControlMessage(ipv4.FlagDst, true); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
	}
	return conn, nil
}

func (s *Server) serveUDP(conn *net.UDPConn) {
	var counts tally
	replies, sources := new([batchSize][maxUDPSize]byte), sourceCache{}
	exchangeUDP(conn, func(batch []datagram) {
		s.prefetch(batch)
		now := time.Now()
		for i := range batch {
			d := &batch[i]
			d.reply, d.source = s.respondUDP(replies[i][:], d.query, d.client, now, &counts), sources.of(d.destination)
		}
		counts.flush()
	})
}

// sourceCache remembers control messages, as queries come to only a few addresses.
type sourceCache map[string][]byte

// of returns the control message that sets a reply's source address to the query's destination.
func (c sourceCache) of(received []byte) []byte {
	if len(received) == 0 {
		return nil
	}
	reply, ok := c[string(received)]
	if !ok {
		if len(c) == maxSources {
			clear(c)
		}
		reply = sourceFor(received)
		c[string(received)] = reply
	}
	return reply
}

func sourceFor(received []byte) []byte {
	var (
		v4 ipv4.ControlMessage
		v6 ipv6.ControlMessage
	)
	_, _ = v4.Parse(received), v6.Parse(received)
	switch {
	case v6.Dst.To4() != nil:
		return (&ipv4.ControlMessage{Src: v6.Dst}).Marshal()
	case v6.Dst != nil:
		return (&ipv6.ControlMessage{Src: v6.Dst}).Marshal()
	default:
		return (&ipv4.ControlMessage{Src: v4.Dst}).Marshal()
	}
}
