package sim

import (
	"net/http"
	"testing"
)

func TestTallyOutlastsAFullLog(t *testing.T) {
	w := NewWorld(Options{})
	for range maxRequests {
		w.log.add(Request{Provider: "aws", Operation: "read"})
	}
	w.log.answered(w.log.add(Request{Provider: "gcp", Operation: "insert", Write: true}), http.StatusTooManyRequests)
	if got := w.Tally(); got.Requests != maxRequests+1 || got.Writes != 1 || got.Throttled != 1 ||
		got.Operations["read"] != maxRequests || got.Providers["gcp"] != 1 {
		t.Errorf("the tally is %+v", got)
	}
	if w.ResetRequests(); w.Tally().Requests != 0 {
		t.Errorf("after a reset, the tally is %+v", w.Tally())
	}
}
