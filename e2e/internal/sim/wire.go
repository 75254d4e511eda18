package sim

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
)

// PeekBody reads a request's body, up to limit bytes, and puts it back, so that
// a simulator can fill in a [Call] from it and still pass r to [World.Serve].
func PeekBody(rw http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(rw, r.Body, limit))
	r.Body = io.NopCloser(bytes.NewReader(body))
	return body, err
}

// WriteJSON sends a status and a JSON body.
func WriteJSON[T any](rw http.ResponseWriter, status int, value T) {
	rw.Header().Set("Content-Type", "application/json")
	rw.WriteHeader(status)
	_ = json.NewEncoder(rw).Encode(value) // the client may have gone
}
