# `make demo` shows a cluster; `make test` tests one. docs/lab.md has the details.

# Builds as you, and runs only the test programs as root.
LAB_TESTS = cargo test --locked --tests --no-fail-fast \
	--config 'target."cfg(unix)".runner = ["$(CURDIR)/tests/lab/as-root"]' \
	-- --ignored --test-threads=1
# Tests named outside_* read a folder that whoever runs them has to provide.
SKIP_SHARED = --skip outside_ $(if $(wildcard ../shared/.),,--skip shared_)
SCRIPTS = .ci/run $(shell find $(wildcard src roles templates tests) -name '*.sh') \
	$(shell grep -rlE '^.!/.*[ /](ba)?sh$$' tests/lab)

.PHONY: build test e2e lint demo demo-down

build:
	cargo build --locked

test:
	tests/lab/deps test
	cargo test --locked
	$(LAB_TESTS) --skip e2e $(SKIP_SHARED) --nocapture

e2e:
	tests/lab/deps test
	$(LAB_TESTS) e2e $(SKIP_SHARED) --nocapture

lint:
	tests/lab/deps lint
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck --external-sources $(sort $(SCRIPTS))

demo:
	tests/lab/demo

demo-down:
	tests/lab/demo down
