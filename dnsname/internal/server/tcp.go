package server

import (
	"container/list"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/spanlb/spanlb/dnsname/internal/metrics"
)

const (
	maxConnections           = 1024
	maxConnectionsPerNetwork = 128
	// idleTimeout bounds the wait for a whole query, and for each write.
	idleTimeout = 10 * time.Second
)

func (s *Server) serveTCP(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for {
		conn, err := s.tcp.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // Out of file descriptors, most likely.
			pause(ctx, 50*time.Millisecond)
			continue
		}
		client := addrPort(conn.RemoteAddr()).Addr().WithZone("")
		element := s.conns.admit(conn, client)
		wg.Go(func() {
			defer s.conns.release(element)
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			s.serveConn(conn, client, element)
		})
	}
}

func (s *Server) serveConn(conn net.Conn, client netip.Addr, element *list.Element) {
	write := func(packet []byte) error {
		s.conns.touch(element)
		_ = conn.SetWriteDeadline(time.Now().Add(s.conns.idle))
		_, err := (&net.Buffers{appendLength(nil, len(packet)), packet}).WriteTo(conn)
		return err
	}
	for {
		_ = conn.SetReadDeadline(time.Now().Add(s.conns.idle))
		var length [2]byte
		if _, err := io.ReadFull(conn, length[:]); err != nil || uint16At(length[:], 0) > maxQuerySize {
			return
		}
		packet := make([]byte, uint16At(length[:], 0))
		if _, err := io.ReadFull(conn, packet); err != nil {
			return
		}
		if s.respondTCP(packet, client, time.Now(), write) != nil {
			return
		}
	}
}

// connections limits the open TCP connections. At a limit it closes the one that has been idle longest, so that idle
// clients cannot lock others out.
type connections struct {
	limit, perNetwork int
	idle              time.Duration

	mu sync.Mutex
	// open holds *connection, the longest idle first.
	open      list.List
	byNetwork map[netip.Addr]int
}

type connection struct {
	net.Conn
	network netip.Addr
	closed  bool
}

func newConnections() *connections {
	return &connections{
		limit: maxConnections, perNetwork: maxConnectionsPerNetwork, idle: idleTimeout, byNetwork: map[netip.Addr]int{},
	}
}

func (c *connections) admit(conn net.Conn, client netip.Addr) *list.Element {
	from := network(client)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byNetwork[from] >= c.perNetwork {
		element := c.open.Front()
		for connectionOf(element).network != from {
			element = element.Next()
		}
		c.close(element)
	} else if c.open.Len() >= c.limit {
		c.close(c.open.Front())
	}
	c.byNetwork[from]++
	metrics.Connections.Inc()
	return c.open.PushBack(&connection{Conn: conn, network: from})
}

func (c *connections) touch(element *list.Element) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open.MoveToBack(element)
}

func (c *connections) release(element *list.Element) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.close(element)
}

func (c *connections) close(element *list.Element) {
	conn := connectionOf(element)
	if conn.closed {
		return
	}
	conn.closed = true
	_ = conn.Close()
	c.open.Remove(element)
	if c.byNetwork[conn.network]--; c.byNetwork[conn.network] == 0 {
		delete(c.byNetwork, conn.network)
	}
	metrics.Connections.Dec()
}

func connectionOf(element *list.Element) *connection {
	conn, _ := element.Value.(*connection)
	return conn
}
