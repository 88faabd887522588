# docs/testing.md describes these targets and their settings.

GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT ?= $(CURDIR)/bin/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint

# These tests mostly wait on other processes, so more of them run at once than there are cores.
# They depend on a binary that the go command knows nothing of, so their results are not cached.
INTEGRATION_TEST := go -C integration test -count=1 -parallel=4

.PHONY: build test test-unit test-integration lint differential bench soak

build:
	CGO_ENABLED=0 go build -o bin/hmetcd ./cmd/hmetcd

test: test-unit test-integration

test-unit:
	go test ./...

test-integration:
	$(INTEGRATION_TEST) -timeout=30m ./...

lint: $(GOLANGCI_LINT)
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "run gofmt -w on:" $$unformatted; exit 1; }
	go vet ./...
	go -C integration vet ./...
	$(GOLANGCI_LINT) run ./...
	cd integration && $(GOLANGCI_LINT) run ./...

$(GOLANGCI_LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

differential:
	HMETCD_REQUESTS=$${HMETCD_REQUESTS:-100000} $(INTEGRATION_TEST) -timeout=0 -v ./differential

bench:
	go -C integration run ./bench $(BENCH_FLAGS)

soak:
	HMETCD_SEEDS=$${HMETCD_SEEDS:-10000} go test -count=1 -timeout=0 ./raftimpl/... ./etcdserver/...
