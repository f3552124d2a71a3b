# `make demo` shows a cluster; `make test` tests one. docs/lab.md has the details.

# Builds as you, and runs only the test programs as root.
LAB_TESTS = cargo test --locked --tests --no-fail-fast \
	--config 'target."cfg(unix)".runner = ["$(CURDIR)/tests/lab/as-root"]' \
	-- --ignored --test-threads=1
# `make e2e SHARD=2/8` runs the second eighth.
SHARD = 1/1
# An emulated machine is too slow for a cluster of several.
LIGHT_VM_TESTS = vms::e2e lab_hosts::e2e_the_disk lab_hosts::e2e_networks
KVM_TESTS = lifecycle::a_cluster_is_installed install::a_highly_available
HAS_KVM = $(filter kvm,$(shell tests/lab/hosts accelerator))
VM_TESTS = $(LIGHT_VM_TESTS) $(if $(HAS_KVM),$(KVM_TESTS))
# `make dist PROFILE=dev` packs an unoptimised build.
PROFILE = release
DIST = dist
# `make bench BENCH='noop play --runs 3' BINARY=path` times some rows of another build.
BENCH =
BINARY =
SCRIPTS = .ci/run packaging/dist $(shell find $(wildcard src roles templates tests) -name '*.sh') \
	$(shell grep -rlE '^.!/.*[ /](ba)?sh$$' tests/lab)

.PHONY: build dist test e2e e2e-vm e2e-packages bench lint demo demo-down

build:
	cargo build --locked

dist:
	cargo build --locked --profile $(PROFILE)
	packaging/dist "$${CARGO_TARGET_DIR:-target}/$(PROFILE:dev=debug)/provision" "$(DIST)"

test:
	tests/lab/deps test
	cargo test --locked
	tests/lab/suite test

e2e:
	tests/lab/deps test
	tests/lab/suite e2e $(SHARD)

e2e-vm:
	tests/lab/deps vm
	LAB_BACKEND=qemu $(LAB_TESTS) $(VM_TESTS) --nocapture
	@for name in $(if $(HAS_KVM),,$(filter-out $(VM_TESTS),$(KVM_TESTS))); do echo "test $$name ... SKIPPED: needs KVM"; done

e2e-packages:
	tests/lab/deps packages
	tests/lab/packages

bench:
	tests/lab/deps bench
	$(if $(BINARY),,cargo build --locked --release)
	tests/lab/as-root python3 -B tests/bench --binary "$(or $(BINARY),$${CARGO_TARGET_DIR:-target}/release/provision)" $(BENCH)

lint:
	tests/lab/deps lint
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck --external-sources $(sort $(SCRIPTS))
	mypy --strict --cache-dir=/dev/null tests/bench
	tests/lab/actionlint .github/workflows/*.yml

demo:
	tests/lab/demo

demo-down:
	tests/lab/demo down
