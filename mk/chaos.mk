.PHONY: chaos

chaos:
	HMETCD_DURATION=$${HMETCD_DURATION:-30m} $(INTEGRATION_TEST) -timeout=0 -v ./chaos
