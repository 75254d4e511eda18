package linode

import "testing"

func TestBookedRequestsCountAsSpent(t *testing.T) {
	// 196 requests are free, and audits must leave 40 of them.
	w := &window{limit: 200}
	if !w.book(100, lowReserve) || !w.book(56, lowReserve) {
		t.Fatal("an audit is refused although more than 40 requests are free")
	}
	if w.book(1, lowReserve) {
		t.Fatal("a third audit is allowed although the first two have booked all but 40 requests")
	}
	w.unbook(56)
	if !w.book(56, lowReserve) {
		t.Error("the requests of a finished audit are still booked")
	}
}
