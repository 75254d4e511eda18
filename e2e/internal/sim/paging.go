package sim

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// PageByNumber returns one page of items, counting from 1, and the number of
// pages. An empty list has one page, and a page past the end is empty.
func PageByNumber[T any](items []T, number, size int) (page []T, pages int) {
	pages = max(1, (len(items)+size-1)/size)
	first := min(len(items), min(number-1, pages)*size)
	return items[first:min(len(items), first+size)], pages
}

// PageByToken sorts items by serial and returns the page that starts at token,
// with the token of the next page. The first page's token is empty, and so is
// next on the last page. A token holds a serial and not a position, so deleting
// items between two pages skips none of the others. ok is false for a bad token.
func PageByToken[T any](items []T, token string, size int, serial func(T) int) (page []T, next string, ok bool) {
	items = slices.SortedFunc(slices.Values(items), func(a, b T) int { return serial(a) - serial(b) })
	if token != "" {
		raw, _ := base64.StdEncoding.DecodeString(token)
		digits, found := strings.CutPrefix(string(raw), "from:")
		from, err := strconv.Atoi(digits)
		if !found || err != nil {
			return nil, "", false
		}
		items = lists.Filter(items, func(item T) bool { return serial(item) >= from })
	}
	if len(items) <= size {
		return items, "", true
	}
	return items[:size], base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "from:%d", serial(items[size]))), true
}
