package testkit

import (
	"flag"
	"testing"
)

// RunSeeded is the TestMain of a package with property tests: every run draws
// the same cases, unless -rapid.seed is given.
func RunSeeded(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}
