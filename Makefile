# Shortcuts. The build itself is CMake's.
JOBS ?= $(shell nproc)
# One target is enough for the tests: that of the card, if there is one.
TEST_GPU ?= $(shell scripts/gpu-architecture 80)
PREFIX ?= $(HOME)/.local
# Many tests mostly wait, so two cores have work for three.
PYTEST = .venv/bin/pytest -n 3 --dist worksteal

build = cmake -S . -B $(1) $(2) && cmake --build $(1) -j $(JOBS)
ctest = ctest --test-dir $(1) --output-on-failure -j $(JOBS)

.PHONY: all demo install package gpu-bundle test test-full test-sanitize test-release test-arm \
    lint test-build clean
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

all:
	@scripts/install-packages build
	$(call build,build,-UCMAKE_CUDA_ARCHITECTURES)

# The settings let Open MPI start in a container: as root, or with a single core.
demo: all
	OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
	    mpirun --oversubscribe -np 2 build/dsv4-rank </dev/null

install: all
	cmake --install build --prefix "$(PREFIX)"

package: all
	@scripts/install-packages package
	cd build && cpack

gpu-bundle:
	@scripts/install-packages build bundle
	JOBS=$(JOBS) packaging/make-bundle build-bundle build-gpu $(CMAKE_FLAGS)

test-build:
	@scripts/install-packages build test
	@scripts/install-python tests/requirements.txt
	$(call build,build,-DDSV4_TESTS=ON -DCMAKE_CUDA_ARCHITECTURES=$(TEST_GPU) $(CMAKE_FLAGS))

test: test-build
	$(call ctest,build) -LE "slow|release"
	$(PYTEST) -m "not slow and not release"

test-sanitize: test-build
	$(call build,build-sanitize,-DDSV4_TESTS=ON -DDSV4_SANITIZE=ON)
	$(call ctest,build-sanitize) -LE "slow|release" $(SANITIZED_PROGRAMS)
	DSV4_BUILD_DIR=build-sanitize $(PYTEST) -m "not slow and not release" $(SANITIZED_CASES)

test-full: SANITIZED_CASES = --one-case --ignore tests/cluster --ignore tests/check
test-full: SANITIZED_PROGRAMS = -E "^(drafters|v41|products)$$"
test-full: test test-sanitize
	@scripts/install-python tests/requirements-slow.txt
	$(call ctest,build) -L slow
	$(PYTEST) -m "slow and not release"

test-release: test-build
	@scripts/install-packages package bundle emulate
	@scripts/install-python tests/requirements-full.txt
	$(call ctest,build) -L release
	$(PYTEST) -m release

test-arm: test-build
	@scripts/install-packages emulate cross
	scripts/test-arm

lint: test-build
	@scripts/install-packages lint
	@scripts/install-python scripts/requirements-lint.txt
	scripts/lint

clean:
	rm -rf build build-sanitize build-bundle build-gpu build-arm build-fuzz
