//go:build compat

package compat

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/must"
)

// surface maps each public name of a version to what must not change about it, such as its type or default.
type surface map[string]string

// wantKept checks that now has every entry of was. known must be in was, so that a reader that
// finds nothing cannot pass.
func wantKept(t *testing.T, was, now surface, known string) {
	t.Helper()
	if _, ok := was[known]; !ok {
		t.Errorf("%s is not among the release's %d names: %q", known, len(was), slices.Sorted(maps.Keys(was)))
	}
	for _, name := range slices.Sorted(maps.Keys(was)) {
		if value, ok := now[name]; !ok {
			t.Errorf("%s was removed", name)
		} else if value != was[name] {
			t.Errorf("%s was %q, and is %q", name, was[name], value)
		}
	}
}

func TestNamesAreKept(t *testing.T) {
	for name, c := range map[string]struct {
		read  func(*testing.T, version) surface
		known string
	}{
		"flags":                  {flags, "spanlb gc --zone"},
		"annotations":            {annotations, "Annotations for hetzner load-balancer.hetzner.cloud/type"},
		"conditions and reasons": {reasons, "spanlb.dev/Serving"},
		"metrics":                {metrics, "transfers_total"},
		"chart values":           {chartValues, ".dns.hostPort"},
	} {
		t.Run(name, func(t *testing.T) { wantKept(t, c.read(t, released), c.read(t, current), c.known) })
	}
}

func TestGoNamesAreKept(t *testing.T) {
	apidiff := []string{"tool", "-modfile=" + current.path(".ci/tools/apidiff/go.mod"), "apidiff", "-m"}
	was, now := filepath.Join(t.TempDir(), "released"), filepath.Join(t.TempDir(), "current")
	released.mustRun(t, "go", append(apidiff, "-w", was, "github.com/spanlb/spanlb")...)
	current.mustRun(t, "go", append(apidiff, "-w", now, "github.com/spanlb/spanlb")...)
	if breaks := current.mustRun(t, "go", append(apidiff, "-incompatible", was, now)...); breaks != "" {
		t.Errorf("exported names were removed or changed:\n%s", breaks)
	}
}

var (
	commandLine = regexp.MustCompile(`(?m)^  ([a-z]+)  +[A-Z]`)
	flagLine    = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)( \w+)?.*?( \(default .*\))?$`)
)

func flags(t *testing.T, v version) surface {
	all := surface{}
	for _, program := range []string{"spanlb", "spanlb-sandbox"} {
		for _, command := range commandLine.FindAllStringSubmatch(v.mustRun(t, v.path("bin", program), "--help"), -1) {
			name := program + " " + command[1]
			all[name] = ""
			help := v.mustRun(t, v.path("bin", program), command[1], "--help")
			for _, flag := range flagLine.FindAllStringSubmatch(help, -1) {
				if all[name+" "+flag[2]] = flag[3] + flag[4]; flag[1] != "" {
					all[name+" "+flag[1]] = flag[2]
				}
			}
		}
	}
	// These commands take the controller's flags, and leave them out of their help.
	for name := range maps.Clone(all) {
		flag, ok := strings.CutPrefix(name, "spanlb run --")
		for _, command := range []string{"plan", "status", "doctor", "gc"} {
			if _, shown := all["spanlb "+command+" --"+flag]; !ok || shown {
				continue
			}
			_, err := v.run(v.path("bin", "spanlb"), command, "--"+flag+"=", "--help")
			if !strings.Contains(fmt.Sprint(err), "unknown flag") {
				all["spanlb "+command+" --"+flag] = "hidden"
			}
		}
	}
	return all
}

// annotations returns the annotations and the account options, each with its default.
func annotations(t *testing.T, v version) surface {
	dir := t.TempDir()
	v.mustRun(t, v.path("bin", "spanlb"), "reference", dir)
	all, section := surface{}, ""
	for line := range strings.Lines(must.Read(t, filepath.Join(dir, "annotations.md"))) {
		if strings.HasPrefix(line, "#") {
			section = strings.Trim(line, "# \n")
		}
		// An unsupported key may become supported, so those are left out.
		cells := strings.Split(line, " | ")
		if strings.HasPrefix(line, "| `") && len(cells) > 3 && !strings.HasPrefix(section, "Unsupported") {
			all[section+" "+strings.Trim(cells[0], "|` ")] = cells[2]
		}
	}
	return all
}

// inspect visits the product's source in the files whose path holds within.
func inspect(t *testing.T, v version, within string, visit func(ast.Node) bool) {
	for _, folder := range []string{"cmd", "dnsname", "orchestrator", "placement", "providers", "regions"} {
		must.OK(t, filepath.WalkDir(v.path(folder), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") ||
				!strings.Contains(path, within) {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
			if err == nil {
				ast.Inspect(file, visit)
			}
			return err
		}))
	}
}

// literals returns the strings under a node that match.
func literals(node ast.Node, pattern *regexp.Regexp) (found []string) {
	ast.Inspect(node, func(n ast.Node) bool {
		if literal, ok := n.(*ast.BasicLit); ok {
			if text, err := strconv.Unquote(literal.Value); err == nil && pattern.MatchString(text) {
				found = append(found, text)
			}
		}
		return true
	})
	return found
}

var (
	camelCase = regexp.MustCompile(`^(spanlb\.dev/[a-zA-Z]+|[A-Z][a-zA-Z]+)$`)
	snakeCase = regexp.MustCompile(`^[a-z_]+$`)
	reporter  = regexp.MustCompile(`(?i)Problem|NeedsUser|Eventf|Condition|event|warn|fault|wait`)
)

// reasons are the names that the source declares as constants or passes to
// what reports a problem. Tables that only look reasons up do not count.
func reasons(t *testing.T, v version) surface {
	all := surface{}
	inspect(t, v, "", func(n ast.Node) bool {
		var values []ast.Expr
		switch n := n.(type) {
		case *ast.ValueSpec:
			values = n.Values
		case *ast.AssignStmt:
			if strings.Contains(types.ExprString(&ast.CallExpr{Fun: n.Lhs[0], Args: n.Lhs}), ".Reason") {
				values = n.Rhs
			}
		case *ast.CallExpr:
			if reporter.MatchString(types.ExprString(n.Fun)) {
				values = n.Args
			}
		case *ast.CompositeLit:
			if n.Type != nil && reporter.MatchString(types.ExprString(n.Type)) {
				values = n.Elts
			}
		}
		for _, value := range values {
			if pair, ok := value.(*ast.KeyValueExpr); ok {
				value = pair.Value
			}
			if _, plain := value.(*ast.BasicLit); plain {
				for _, name := range literals(value, camelCase) {
					all[name] = ""
				}
			}
		}
		return true
	})
	return all
}

// metrics returns the labels of each declared metric. TestHandover compares what is scraped.
func metrics(t *testing.T, v version) surface {
	all := surface{}
	inspect(t, v, "/metrics/", func(n ast.Node) bool {
		if spec, ok := n.(*ast.ValueSpec); ok {
			if words := literals(spec, snakeCase); len(words) > 0 {
				all[words[0]] = strings.Join(words[1:], ",")
			}
		}
		return true
	})
	return all
}
