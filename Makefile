# PG=18 picks a major version, installing it if need be. PG_CONFIG=... picks an installation.
# INSTALL=extension or INSTALL=portable tests only that install.
export PG PG_CONFIG DESTDIR INSTALL

# Passed to the test or benchmark binary: `make test ARGS=watch`, `make bench ARGS=drain`.
ARGS ?=

.PHONY: build demo test test-release test-citus soak bench lint install package

build:
	@scripts/build

demo:
	@scripts/with-postgres scripts/demo

test:
	@scripts/need pgbouncer chromium chromedriver curl openssl prlimit git
	@NEIGHBOURS=1 scripts/with-postgres scripts/test $(ARGS)

test-release:
	@scripts/test-release

test-citus:
	@scripts/with-postgres scripts/test-citus $(ARGS)

soak:
	@NEIGHBOURS=1 scripts/with-postgres scripts/test --ignored --nocapture faults::soak

bench:
	@scripts/need openssl
	@scripts/with-postgres scripts/bench $(ARGS)

lint:
	@scripts/lint

install:
	@scripts/install

package:
	@scripts/package
