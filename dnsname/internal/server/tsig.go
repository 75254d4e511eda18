package server

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

// fudge is how many seconds of clock difference a signature allows.
const fudge = 300

// Key is a TSIG key.
type Key struct{ algorithm, name, secret string }

// ParseKey reads "algorithm:name:base64", the form that dig -y takes. Its errors
// quote nothing, since any part may be a misplaced secret.
func ParseKey(s string) (*Key, error) {
	parts := strings.Split(s, ":")
	if len(parts) != 3 {
		return nil, errors.New("write it as algorithm:name:base64, such as hmac-sha256:transfer:c2VjcmV0…")
	}
	k := &Key{algorithm: dns.CanonicalName(parts[0]), name: dns.CanonicalName(parts[1]), secret: parts[2]}
	if !slices.Contains([]string{dns.HmacSHA256, dns.HmacSHA384, dns.HmacSHA512}, k.algorithm) {
		return nil, errors.New("its algorithm must be hmac-sha256, hmac-sha384 or hmac-sha512")
	}
	if _, ok := dns.IsDomainName(parts[1]); !ok {
		return nil, errors.New("its name must have the form of a domain name")
	}
	if secret, err := base64.StdEncoding.DecodeString(k.secret); err != nil || len(secret) < 16 {
		return nil, errors.New("its secret must be at least 16 bytes in base64: make one with openssl rand -base64 32")
	}
	return k, nil
}

// verify returns the TSIG error code for a signed request, or 0.
func (k *Key) verify(packet []byte, sig *dns.TSIG) uint16 {
	if k == nil || dns.CanonicalName(sig.Hdr.Name) != k.name || dns.CanonicalName(sig.Algorithm) != k.algorithm {
		return dns.RcodeBadKey
	}
	switch err := dns.TsigVerify(bytes.Clone(packet), k.secret, "", false); {
	case errors.Is(err, dns.ErrTime):
		return dns.RcodeBadTime
	case err != nil:
		return dns.RcodeBadSig
	}
	return 0
}

// exchange is one signed request, and the function that writes its reply.
type exchange struct {
	*query
	client netip.Addr
	now    time.Time
	tcp    bool
	write  func([]byte) error
}

func (x exchange) count(rcode int) {
	if x.tcp {
		tcpResponses[rcode].Inc()
	} else {
		udpResponses[rcode].Inc()
	}
}

func (x exchange) limit() int {
	if x.tcp {
		return dns.MaxMsgSize
	}
	return x.udpSize
}

// respondSignedUDP parses the packet anew, so that the common path's query can
// stay on the stack.
func (s *Server) respondSignedUDP(packet []byte, client netip.Addr, now time.Time) (response []byte) {
	var q query
	q.parse(packet)
	// A reply that cannot be signed is not sent.
	_ = s.respondSigned(exchange{query: &q, client: client, now: now, write: func(b []byte) error {
		response = b
		return nil
	}})
	return response
}

// respondSigned serves secondaries, which sign their SOA queries as well as
// their transfers, and expect signed replies.
func (s *Server) respondSigned(x exchange) error {
	var request dns.Msg
	// Unpack accepts a TSIG record with no data, whose echo would be malformed.
	if err := request.Unpack(x.raw); err != nil || request.IsTsig() == nil || request.IsTsig().Algorithm == "" {
		r := newReply(nil, x.query, dns.RcodeFormatError)
		x.count(r.rcode)
		return x.write(r.finish(x.query, x.limit()))
	}
	sig := request.IsTsig()
	out := &signer{exchange: x, request: sig, mac: sig.MAC, tsigError: s.options.Key.verify(x.raw, sig)}
	if out.tsigError == 0 || out.tsigError == dns.RcodeBadTime {
		out.secret = s.options.Key.secret
	}

	r := newReply(nil, x.query, dns.RcodeSuccess)
	switch {
	case x.isTransfer():
		return s.transfer(out, &request)
	case out.tsigError != 0:
		r.rcode = dns.RcodeNotAuth
	default:
		s.zone.answer(&r, x.query, x.client, x.limit(), x.now)
	}
	return out.send(r)
}

// signer signs the messages of one response, each chained to the one before.
type signer struct {
	exchange
	request     *dns.TSIG
	secret, mac string
	tsigError   uint16
	sent        int
}

func (w *signer) send(r reply) error {
	const largestMAC, otherData = 64, 6
	var m dns.Msg
	if err := m.Unpack(r.finish(w.query, w.limit()-dns.Len(w.request)-largestMAC-otherData)); err != nil {
		return err
	}
	m.Compress = true
	m.SetTsig(w.request.Hdr.Name, w.request.Algorithm, fudge, time.Now().Unix())
	sig := m.IsTsig()
	if sig.Error = w.tsigError; w.tsigError == dns.RcodeBadTime {
		// RFC 8945 5.2.3: echo the client's time so that it can verify the reply, and add ours to show the skew.
		sig.TimeSigned = w.request.TimeSigned
		sig.OtherLen, sig.OtherData = otherData, fmt.Sprintf("%012x", w.now.Unix())
	}
	packet, mac, err := dns.TsigGenerate(&m, w.secret, w.mac, w.sent > 0)
	if err != nil {
		return err
	}
	if w.sent == 0 {
		w.count(r.rcode)
	}
	w.mac = mac
	w.sent++
	return w.write(packet)
}
