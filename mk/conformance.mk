# Suites and programs that others wrote, run against our server. See docs/conformance.md.

JUDGES := bin/conformance
MICROMAMBA ?= micromamba
KUBERNETES_VERSION := 1.34.3

CONFORMANCE_GO := go -C integration/conformance
CONFORMANCE_TEST = $(CONFORMANCE_GO) test -count=1 -timeout=0 -v . $(CONFORMANCE_FLAGS) -run
ROBUSTNESS_TEST = $(CONFORMANCE_GO) test -count=1 -timeout=0 -v ./robustness -run '/$(ONLY)'
CONFORMANCE_PINS := integration/conformance/go.mod integration/conformance/go.sum

QUICK_CONFORMANCE := conformance-storage conformance-etcd conformance-robustness conformance-apiserver conformance-patroni conformance-etcdctl

.PHONY: conformance $(QUICK_CONFORMANCE) conformance-cache conformance-etcd-full conformance-robustness-long bench-kubernetes

conformance: $(QUICK_CONFORMANCE)

conformance-storage: $(JUDGES)/etcd3.test
	$(CONFORMANCE_TEST) '^TestStorage$$/$(ONLY)'

conformance-cache: $(JUDGES)/cacher.test
	$(CONFORMANCE_TEST) '^TestWatchCache$$/$(ONLY)'

conformance-apiserver: $(JUDGES)/kubernetes-$(KUBERNETES_VERSION)
	ln -sfn $(<F) $(JUDGES)/kubernetes
	$(CONFORMANCE_TEST) '^TestAPIServer$$'

conformance-etcd: $(JUDGES)/common.test
	$(CONFORMANCE_TEST) '^TestEtcdMinimal$$/$(ONLY)'

conformance-etcd-full: $(JUDGES)/common.test
	$(CONFORMANCE_TEST) '^TestEtcdFull$$/$(ONLY)'

conformance-robustness:
	HMETCD_DURATION=0 $(ROBUSTNESS_TEST)

conformance-robustness-long:
	HMETCD_DURATION=$${HMETCD_DURATION:-30m} $(ROBUSTNESS_TEST)

conformance-patroni: $(JUDGES)/patroni.debs
	$(CONFORMANCE_TEST) '^TestPatroni$$/$(ONLY)'

conformance-etcdctl: $(JUDGES)/etcdctl.debs
	$(CONFORMANCE_TEST) '^TestOldEtcdctl$$'

bench-kubernetes: $(JUDGES)/etcd3-bench.test
	$(CONFORMANCE_TEST) '^TestStoreBenchmarks$$' -compare $(BENCH_FLAGS)

$(JUDGES)/common.test: $(CONFORMANCE_PINS)
	$(CONFORMANCE_GO) test -c -vet=off -tags=e2e -o $(CURDIR)/$@ go.etcd.io/etcd/tests/v3/common

# Kubernetes' tests are built from a copy of their module, in which one package is ours.
$(JUDGES)/apiserver.mod: $(CONFORMANCE_PINS) integration/conformance/testserver/testserver.go
	$(CONFORMANCE_GO) mod download k8s.io/apiserver
	rm -rf $(JUDGES)/apiserver
	mkdir -p $(JUDGES)
	cp -R --no-preserve=mode "$$($(CONFORMANCE_GO) list -m -f '{{.Dir}}' k8s.io/apiserver)" $(JUDGES)/apiserver
	cp integration/conformance/testserver/testserver.go $(JUDGES)/apiserver/pkg/storage/etcd3/testserver/test_server.go
	cp integration/conformance/go.sum $(JUDGES)/apiserver.sum
	$(CONFORMANCE_GO) mod edit -print -replace=k8s.io/apiserver=../../$(JUDGES)/apiserver >$@

$(JUDGES)/etcd3.test $(JUDGES)/cacher.test: $(JUDGES)/%.test: $(JUDGES)/apiserver.mod $(wildcard integration/harness/*.go)
	$(CONFORMANCE_GO) test -c -vet=off -modfile=$(CURDIR)/$< -o $(CURDIR)/$@ k8s.io/apiserver/pkg/storage/$*

# Kubernetes' benchmarks first create up to 150,000 pods, one at a time. This build can divide that number.
STORE_BENCHMARKS := $(CURDIR)/$(JUDGES)/apiserver/pkg/storage/testing/store_benchmarks.go
$(JUDGES)/etcd3-bench.test: $(JUDGES)/apiserver.mod integration/conformance/fewer-pods.sed $(wildcard integration/harness/*.go)
	sed -f integration/conformance/fewer-pods.sed $(STORE_BENCHMARKS) >$@.source
	grep -q HMETCD_POD_DIVISOR $@.source
	echo '{"Replace": {"$(STORE_BENCHMARKS)": "$(CURDIR)/$@.source"}}' >$@.json
	$(CONFORMANCE_GO) test -c -vet=off -modfile=$(CURDIR)/$< -overlay=$(CURDIR)/$@.json -o $(CURDIR)/$@ k8s.io/apiserver/pkg/storage/etcd3

$(JUDGES)/kubernetes-$(KUBERNETES_VERSION):
	$(MICROMAMBA) create --quiet --yes --prefix $(CURDIR)/$@ --override-channels --channel conda-forge \
		kubernetes-server=$(KUBERNETES_VERSION) kubernetes-client=$(KUBERNETES_VERSION)

$(JUDGES)/patroni.debs:
	integration/conformance/fetch-debs $@ patroni python3-etcd postgresql

$(JUDGES)/etcdctl.debs:
	integration/conformance/fetch-debs $@ etcd-client
