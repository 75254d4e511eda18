// Package crash kills the controller just before and just after each of its
// cloud writes, and checks that its successor ends with exactly the wanted
// balancers. SPANLB_FULL=1 adds GCP, Azure and AWS Classic, which take minutes.
package crash
