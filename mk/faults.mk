# docs/internals/testing.md describes these targets.

FUZZ_TIME ?= 1m

.PHONY: chaos bench-failover planted fuzz race

chaos:
	HMETCD_DURATION=$${HMETCD_DURATION:-30m} $(INTEGRATION_TEST) -timeout=0 -v ./chaos

bench-failover:
	go -C integration run ./bench failover $(BENCH_FLAGS)

planted:
	go -C integration run ./planted

# The go command fuzzes one target at a time.
fuzz:
	grep -ro --include='*_test.go' '^func Fuzz[A-Za-z]*' cmd internal | while IFS=': ' read -r file _ name; do \
		go test "./$$(dirname "$$file")" -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZ_TIME) || exit 1; \
	done

# A race ends the server that has it, and that fails its test. Such servers are about ten
# times slower, so the tests take turns. By default the detector sleeps for a second when a process
# exits, which would count against every region command that a test runs.
race:
	go test -race -timeout=0 ./...
	go build -race -o bin/hmetcd-race ./cmd/hmetcd
	HMETCD_BINARY=$(CURDIR)/bin/hmetcd-race GORACE='halt_on_error=1 atexit_sleep_ms=0' $(INTEGRATION_TEST) -p=1 -parallel=1 -race -timeout=0 ./...
