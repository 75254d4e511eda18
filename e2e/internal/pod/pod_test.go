package pod

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/must"
)

// connect returns a connection that the server has accepted, and that has sent
// only a PROXY header.
func connect(t *testing.T) (*Server, net.Conn) {
	s, err := Listen(Identity{Pod: "web-1"}, "127.0.0.1:0")
	must.OK(t, err)
	conn, err := net.Dial("tcp", s.TCP.String())
	must.OK(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	fmt.Fprint(conn, "PROXY TCP4 203.0.113.7 203.0.113.1 4000 80\r\n")
	// Connections are accepted in order.
	resp, err := http.Get("http://" + s.TCP.String())
	must.OK(t, err)
	resp.Body.Close()
	return s, conn
}

func TestStopAnswersARequestThatIsOnItsWay(t *testing.T) {
	s, conn := connect(t)
	stopped := make(chan struct{})
	go func() {
		s.Stop(t.Context())
		close(stopped)
	}()
	<-s.accepted
	fmt.Fprint(conn, "GET /?delay=50ms HTTP/1.1\r\nHost: web\r\n\r\n")
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must.OK(t, err)
	defer resp.Body.Close()
	var reply Reply
	err = json.NewDecoder(resp.Body).Decode(&reply)
	if err != nil || reply.Pod != "web-1" || reply.Proxy != 1 || reply.Client.String() != "203.0.113.7" {
		t.Errorf("%+v, %v", reply, err)
	}
	<-stopped
}

func TestStopCutsConnectionsWhenItsContextEnds(t *testing.T) {
	s, conn := connect(t)
	fmt.Fprint(conn, "GET /?delay=1h HTTP/1.1\r\nHost: web\r\n\r\n")
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	s.Stop(ctx)
	if n, err := conn.Read(make([]byte, 1)); n > 0 || err == nil {
		t.Errorf("read %d bytes, %v", n, err)
	}
}
