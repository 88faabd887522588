VERSION ?= $(shell git describe --tags --always --dirty)
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64

.PHONY: dist test-browser

# The completions come from a build for this machine, which can run here.
dist: build
	rm -rf dist
	for platform in $(PLATFORMS); do \
		name=hmetcd-$(VERSION)-$$platform && \
		mkdir -p dist/$$name/completion && \
		CGO_ENABLED=0 GOOS=$${platform%-*} GOARCH=$${platform#*-} \
			go build -trimpath -ldflags '-s -w -X main.release=$(VERSION)' -o dist/$$name/hmetcd ./cmd/hmetcd && \
		for shell in bash zsh fish; do bin/hmetcd completion $$shell >dist/$$name/completion/hmetcd.$$shell || exit 1; done && \
		cp -R LICENSE README.md CHANGELOG.md docs packaging/hmetcd.service dist/$$name && \
		tar -C dist -czf dist/$$name.tar.gz $$name && rm -r dist/$$name || exit 1; \
	done
	cd dist && shasum -a 256 *.tar.gz >SHA256SUMS

test-browser:
	$(INTEGRATION_TEST) -tags=browser ./browser
