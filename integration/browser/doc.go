// Package browser tests the status page in Chromium. Its tests have the build
// tag browser, and make test-browser runs them.
package browser
