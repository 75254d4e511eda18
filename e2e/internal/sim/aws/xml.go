package aws

import (
	"bytes"
	"encoding/xml"
	"strconv"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// element is a piece of a reply. The zero element is left out.
type element struct {
	name, text string
	children   fields
}

type fields []element

// text is left out when empty, as AWS leaves out what is unset.
func text(name, value string) element {
	if value == "" {
		return element{}
	}
	return always(name, value)
}

func always(name, value string) element { return element{name: name, text: value} }

func number(name string, n int) element { return always(name, strconv.Itoa(n)) }

func flag(name string, b bool) element { return always(name, strconv.FormatBool(b)) }

func instant(name string, t time.Time) element {
	return when(!t.IsZero(), always(name, t.UTC().Format("2006-01-02T15:04:05.000Z")))
}

func nested(name string, children ...element) element {
	return element{name: name, children: children}
}

func when(present bool, e element) element {
	if !present {
		return element{}
	}
	return e
}

// members is a list as ELB and STS write it.
func members[T any](name string, list []T, render func(T) fields) element {
	return nested(name, lists.Map(list, func(v T) element { return nested("member", render(v)...) })...)
}

func memberTexts(name string, list []string) element {
	return nested(name, lists.Map(list, func(v string) element { return always("member", v) })...)
}

// items is a list as EC2 writes it.
func items[T any](name string, list []T, render func(T) fields) element {
	return nested(name, lists.Map(list, func(v T) element { return nested("item", render(v)...) })...)
}

func (e element) write(b *bytes.Buffer, namespace string) {
	if e.name == "" {
		return
	}
	b.WriteString("<" + e.name)
	if namespace != "" {
		b.WriteString(` xmlns="` + namespace + `"`)
	}
	b.WriteString(">")
	_ = xml.EscapeText(b, []byte(e.text)) // A Buffer's writes do not fail.
	for _, child := range e.children {
		child.write(b, "")
	}
	b.WriteString("</" + e.name + ">")
}
