.PHONY: overload

# docs/internals/overload.md describes these cases. They run one at a time, since each would take the machine.
overload:
	go -C integration test -tags=overload -count=1 -timeout=0 -v -run '$(ONLY)' ./overload
