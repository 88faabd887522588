.PHONY: check-space check-disks

# docs/internals/storage.md describes these checks.
check-space:
	HMETCD_SPACE_MIB=$${HMETCD_SPACE_MIB:-2048} $(INTEGRATION_TEST) -timeout=0 -v -run '^TestSpaceComesBackUnasked$$' .

check-disks:
	HMETCD_ROUNDS=1 go test -count=1 -run '^TestTheTableListOutlasts' ./internal/mvcc/engine
	HMETCD_ROUNDS=$${HMETCD_ROUNDS:-20} $(INTEGRATION_TEST) -timeout=0 -v -run '^TestAShortageLosesNothing$$' .
