// Package install tests what is in deploy as a user gets it. With the build tag
// e2e, and helm and promtool on PATH, that is the chart, its alerts, the plain manifests
// and the examples. With the tag interop, and skopeo, it is the release builds.
package install
