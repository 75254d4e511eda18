// Package compat checks that this checkout is compatible with the released commit. It has the build
// tag compat, and needs git, Helm and the repository's history.
package compat
