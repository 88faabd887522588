# docs/internals/testing.md describes these targets and their settings.

GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT ?= $(CURDIR)/bin/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint

# These tests mostly wait on other processes, so more of them run at once than there are cores.
# They depend on a binary that the go command knows nothing of, so their results are not cached.
INTEGRATION_TEST := go -C integration test -count=1 -parallel=4

# The integration tests are in three sets, so that make test takes under five minutes on two cores.
# These are the ones that it runs: etcdctl, locks, leases, watches, kills, regions, released formats and real etcd's answers.
CORE_TESTS := ^Test(Etcdctl|Local.*|MutexExcludes.*|LeaseExpires.*|IdleWatcher.*|Kill(Leader|Follower|All)UnderLoad|EveryMemberReads.*|RegionsFollowTheData|SnapshotThereAndBack|TheDirectoriesOfReleasedFormats.*|OneMember)$$
# These are the longest. The last two also build the released commit, so they need a clone with its history.
LONG_TESTS := ^Test(Chaos|ThreeMembers|StoresShareTheRegions|AClusterGrowsAndReplacesEveryMemberUnderLoad|ForceNewClusterSurvivesKills|DirectoriesThatTheReleasedBuildWasKilledInOpenWhole|AClusterUpgradesOneNodeAtATimeUnderLoad)$$

include $(wildcard mk/*.mk)

.DEFAULT_GOAL := build
.PHONY: build test test-unit test-core test-integration test-long lint proto differential bench bench-regions bench-scale bench-pods bench-churn bench-trickle bench-history soak

build:
	CGO_ENABLED=0 go build -o bin/hmetcd ./cmd/hmetcd

test: test-unit test-core

test-unit:
	go test ./...

test-core:
	$(INTEGRATION_TEST) -timeout=30m -run='$(CORE_TESTS)' ./...

test-integration:
	$(INTEGRATION_TEST) -timeout=30m -skip='$(CORE_TESTS)|$(LONG_TESTS)' ./...

test-long:
	$(INTEGRATION_TEST) -timeout=30m -run='$(LONG_TESTS)' ./...

lint: $(GOLANGCI_LINT)
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "run gofmt -w on:" $$unformatted; exit 1; }
	go vet ./...
	go -C integration vet -tags=overload,browser ./...
	$(GOLANGCI_LINT) run ./...
	cd integration && $(GOLANGCI_LINT) run --build-tags=overload,browser ./...
	cd integration/conformance && $(GOLANGCI_LINT) run . ./robustness

$(GOLANGCI_LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

# goprotoc stands in for protoc, so that this needs nothing but Go.
proto:
	GOBIN=$(CURDIR)/bin/proto go install github.com/jhump/goprotoc/cmd/goprotoc@v0.5.0
	GOBIN=$(CURDIR)/bin/proto go install google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
	GOBIN=$(CURDIR)/bin/proto go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
	PATH="$(CURDIR)/bin/proto:$$PATH" goprotoc -I . -I internal/compat/coordination/include/etcd --go_out=paths=source_relative:. --go-grpc_out=paths=source_relative:. $(wildcard compat/*/*.proto internal/compat/*/*/*.proto)

differential:
	HMETCD_REQUESTS=$${HMETCD_REQUESTS:-100000} $(INTEGRATION_TEST) -timeout=0 -v ./differential

bench:
	go -C integration run ./bench $(BENCH_FLAGS)

bench-regions bench-scale bench-pods bench-churn bench-trickle bench-history: bench-%:
	go -C integration run ./bench $* $(BENCH_FLAGS)

soak:
	GOGC=800 HMETCD_SEEDS=$${HMETCD_SEEDS:-10000} go test -count=1 -timeout=0 ./internal/raftimpl/... ./internal/etcdserver/... ./internal/sim/cluster
