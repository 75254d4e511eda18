//go:build !linux

package server

import (
	"errors"
	"net"
	"net/netip"
)

// openUDP opens one socket, as only Linux spreads queries over several.
func openUDP(addr netip.AddrPort) ([]*net.UDPConn, error) {
	conn, err := listenUDP(net.ListenConfig{}, addr, receiveBuffer)
	return []*net.UDPConn{conn}, err
}

// exchangeUDP has answer fill in the reply to each query, and sends it, until conn is closed.
func exchangeUDP(conn *net.UDPConn, answer func([]datagram)) {
	query, control, batch := make([]byte, maxQuerySize), make([]byte, controlSize), make([]datagram, 1)
	for {
		n, controlLen, _, from, err := conn.ReadMsgUDPAddrPort(query, control)
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			continue
		}
		batch[0] = datagram{query: query[:n], client: from.Addr().Unmap(), destination: control[:controlLen]}
		if answer(batch); len(batch[0].reply) > 0 {
			_, _, _ = conn.WriteMsgUDPAddrPort(batch[0].reply, batch[0].source, from)
		}
	}
}
