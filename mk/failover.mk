.PHONY: bench-failover

bench-failover:
	go -C integration run ./bench failover $(BENCH_FLAGS)
