// Package compat holds this checkout to what the released commit offered. It has
// the build tag compat, and needs git, Helm and the repository's history.
package compat
