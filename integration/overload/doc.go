// Package overload floods real members, and requires that their memory stays
// under a cap and that a bystander is served throughout. Its tests have the
// build tag overload, and make overload runs them.
package overload
