.PHONY: check-space

# docs/storage.md describes this check.
check-space:
	HMETCD_SPACE_MIB=$${HMETCD_SPACE_MIB:-2048} $(INTEGRATION_TEST) -timeout=0 -v -run '^TestSpaceComesBackUnasked$$' .
