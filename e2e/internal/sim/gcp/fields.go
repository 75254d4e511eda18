package gcp

import (
	"encoding/json"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// selection is the "fields" parameter, such as "items/*/addresses(name,status),nextPageToken". A
// field with nothing below it is selected whole.
type selection map[string]selection

// parse adds a comma-separated list to s, and returns the text after it.
func (s selection) parse(text string) (rest string, ok bool) {
	for more := true; more; text, more = strings.CutPrefix(text, ",") {
		end := strings.IndexAny(text+",", ",()")
		at := s
		for name := range strings.SplitSeq(text[:end], "/") {
			if name = strings.TrimSpace(name); name == "" {
				return "", false
			} else if at[name] == nil {
				at[name] = selection{}
			}
			at = at[name]
		}
		if text = text[end:]; strings.HasPrefix(text, "(") {
			inner, ok := at.parse(text[1:])
			if text, more = strings.CutPrefix(inner, ")"); !ok || !more {
				return "", false
			}
		}
	}
	return text, true
}

func (s selection) apply(value json.RawMessage) json.RawMessage {
	var (
		list   []json.RawMessage
		object map[string]json.RawMessage
	)
	switch {
	case len(s) == 0:
		return value
	case json.Unmarshal(value, &list) == nil:
		return encode(lists.Map(list, s.apply))
	case json.Unmarshal(value, &object) != nil:
		return value
	}
	for name, field := range object {
		if below, ok := s[name]; ok {
			object[name] = below.apply(field)
		} else if below, ok := s["*"]; ok {
			object[name] = below.apply(field)
		} else {
			delete(object, name)
		}
	}
	return encode(object)
}

func parseSelection(text string) (selection, error) {
	s := selection{}
	if rest, ok := s.parse(text); text != "" && (!ok || rest != "") {
		return nil, invalid("fields", text, "Invalid field selection.")
	}
	return s, nil
}
