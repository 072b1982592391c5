# The everyday commands. The build itself is CMake's.

PYTHON ?= python3
JOBS ?= $(shell nproc)
PREFIX ?= /usr/local
# The Python environment: .venv, made by PYTHON, or build/newest, as in .ci/run.
venv := .venv
c_files = $(shell find cli examples include mpi python src tests -name '*.[ch]')
sanitizers := -fsanitize=address,undefined -fno-sanitize-recover=all

# $(call compile,FOLDER,CMAKE OPTIONS[,TARGETS])
compile = cmake -S . -B $(1) $(2) -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF --log-level=WARNING >/dev/null && \
	MAKEFLAGS=-s cmake --build $(1) -j $(JOBS) $(if $(3),--target $(3))
run_c_tests = ctest --test-dir $(1) -j $(JOBS) --output-on-failure
with_python = -DTILEWISE_PYTHON=ON -DPython_EXECUTABLE=$(abspath $(venv))/bin/python
checked = -DTILEWISE_TESTS=ON -DTILEWISE_WERROR=$(if $(WERROR),ON,OFF)
# $(call instrumented,FLAGS): the CMake options of a build for a sanitizer
instrumented = $(checked) -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS='-O1 -g1 -DTW_INSTRUMENTED $(1)'
portable_clang := -DCMAKE_C_COMPILER=clang -DTILEWISE_VECTORS=OFF
# Tests start Python hundreds of times, so the bytecode of what they import is kept.
keep_bytecode = PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX=$(CURDIR)/build/bytecode
python = $(keep_bytecode) PYTHONPATH=$(CURDIR)/$(1)/python $(venv)/bin/python
# Test processes share the cores, so their idle threads must not spin.
passive := OMP_WAIT_POLICY=passive
pytest = $(passive) $(python) -m pytest -q
in_parallel = -n $(JOBS) --maxprocesses 4 --dist worksteal

.PHONY: all mpi install wheel demo test test-sanitized test-races test-neon test-mpi fuzz coverage
.PHONY: test-oldest lock differential lint format bench bench-mpi clean for-tests for-mpi-tests
.NOTPARALLEL:

all:
	@scripts/setup build
	@$(call compile,build)

mpi:
	@scripts/setup build mpi
	@$(call compile,build,-DTILEWISE_MPI=ON)

install: all
	cmake --install build --prefix $(PREFIX)

wheel: $(venv)/ready
	PYTHON=$(abspath $(venv))/bin/python scripts/wheel

demo: all
	build/tilewise bench $(if $(MATRIX),"$(MATRIX)",--random 2048x512 --sparsity 0.9)

uv = UV_SYSTEM_CERTS=1 .venv/bin/uv
# $(call install,ENVIRONMENT,LOCK,GROUPS). PyTorch's CPU build is a tenth the size of PyPI's, which
# serves where it cannot be had. So a lock is a list of constraints: it names PyPI's CUDA libraries.
uv_install = $(uv) pip install -q -p $(1) -c requirements/$(2).txt -r pyproject.toml --all-extras $(3:%=--group %)
install = UV_HTTP_RETRIES=0 $(uv_install) --torch-backend cpu 2>/dev/null || $(uv_install)

.venv/bin/uv: requirements/newest.txt
	@scripts/setup build test
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q -c $< uv
	touch $@

.venv/ready: .venv/bin/uv
	$(call install,.venv,newest,dev)
	touch $@

lock: .venv/bin/uv
	UV_SYSTEM_CERTS=1 UV=$< scripts/lock

# uv takes each Python from the PATH or pyenv, or else downloads it.
python_oldest := 3.11
python_newest := 3.13
groups_oldest := test
groups_newest := dev
build/%/ready: requirements/%.txt .venv/bin/uv
	PYENV_VERSION=$(python_$*) $(uv) venv -q --clear -p $(python_$*) $(@D)
	$(call install,$(@D),$*,$(groups_$*))
	touch $@

for-tests: $(venv)/ready
	@scripts/setup build test
	@$(call compile,build,$(checked) $(with_python))

for-mpi-tests: for-tests mpi

test: for-tests
	$(call run_c_tests,build)
	$(call pytest,build) $(in_parallel)

# A wheel that the newest Python builds, tested with the oldest of everything.
test-oldest: all build/newest/ready build/oldest/ready
	rm -rf build/wheel
	PYTHON=$(CURDIR)/build/newest/bin/python scripts/wheel build/wheel
	$(uv) pip install -q -p build/oldest --reinstall --no-deps build/wheel/*.whl
	$(passive) $(keep_bytecode) TILEWISE_BUILD=$(CURDIR)/build build/oldest/bin/python -m pytest -q $(in_parallel) --sample

test-sanitized:
	@scripts/setup build test
	@$(call compile,build/sanitized,$(call instrumented,$(sanitizers)))
	$(call run_c_tests,build/sanitized)

# ThreadSanitizer understands OpenMP only through LLVM's runtime, and wants low addresses.
test-races:
	@scripts/setup build test clang
	@$(call compile,build/races,$(portable_clang) $(call instrumented,-O0 -fsanitize=thread),tilewise_tests)
	TSAN_OPTIONS=ignore_noninstrumented_modules=1 setarch -R $(call run_c_tests,build/races) -R 'threads|base'

# A short run is over sooner unoptimised.
fuzz:
	@scripts/setup build test clang
	@$(call compile,build/fuzz,$(portable_clang) $(call instrumented,$(if $(FUZZ),,-O0) -fsanitize=fuzzer-no-link $(sanitizers)),tilewise_cli tilewise_fuzz)
	echo mtx smtx npy target findings partition arrays blocks edges layers stacks | tr ' ' '\n' | \
		xargs -P $(JOBS) -I {} scripts/fuzz {} $(or $(FUZZ),-seed=1 -runs=2000)

# The portable kernels are linked but not run, so they need not be optimised.
test-neon:
	@scripts/setup build neon
	@$(call compile,build/neon,$(checked) -DCMAKE_TOOLCHAIN_FILE=cmake/aarch64.cmake -Dflags_portable=-O0,tilewise_tests)
	$(call run_c_tests,build/neon) -R 'neon|base'

test-mpi: for-mpi-tests
	$(call pytest,build) tests/mpi

PROBLEMS ?= 35000
differential: for-tests
	for isa in avx512 avx2 portable; do \
		TILEWISE_ISA=$$isa $(call python,build) tests/python/differential.py $(PROBLEMS) $$((first += 2 * $(PROBLEMS))) || exit; \
	done

# Of the library's lines, by the C, Python and MPI tests. Those of its packaging are left out.
coverage: $(venv)/ready
	@scripts/setup build test mpi
	@$(call compile,build/coverage,$(call instrumented,--coverage -w) $(with_python) -DTILEWISE_MPI=ON)
	find build/coverage -name '*.gcda' -delete
	$(call run_c_tests,build/coverage)
	$(call pytest,build/coverage) tests/python tests/mpi -k 'not install and not exports'
	$(venv)/bin/gcovr build/coverage --filter src --filter 'mpi/[a-z]*\.[ch]' --merge-lines \
		--merge-mode-functions merge-use-line-min --gcov-ignore-parse-errors all --fail-under-line 95

lint: for-mpi-tests
	@scripts/setup lint
	clang-format --dry-run -Werror $(c_files)
	printf '%s\n' $(filter %.c,$(c_files)) | xargs -P $(JOBS) -n 1 clang-tidy -p build --quiet
	$(venv)/bin/ruff format --check
	$(venv)/bin/ruff check
	$(venv)/bin/mypy

format: $(venv)/ready
	clang-format -i $(c_files)
	$(venv)/bin/ruff format

bench: for-tests
	$(call python,build) bench/run.py $(ARGS)

bench-mpi: for-mpi-tests
	$(call python,build) bench/ranks.py $(ARGS)

clean:
	rm -rf build
