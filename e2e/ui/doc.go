// Package ui drives `spanlb ui` in a real headless browser, in a network namespace with no
// way out. Its tests and its benchmark have the build tag e2e.
package ui
