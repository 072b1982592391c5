# The everyday commands. The build itself is CMake's.

PYTHON ?= python3
JOBS ?= $(shell nproc)
PREFIX ?= /usr/local
venv := .venv
c_files = $(shell find cli examples include mpi python src tests -name '*.[ch]')
sanitizers := -fsanitize=address,undefined -fno-sanitize-recover=all

# $(call compile,FOLDER,CMAKE OPTIONS)
compile = cmake -S . -B $(1) $(2) -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF --log-level=WARNING >/dev/null && \
	MAKEFLAGS=-s cmake --build $(1) -j $(JOBS)
run_c_tests = ctest --test-dir $(1) -j $(JOBS) --output-on-failure
checked = -DTILEWISE_TESTS=ON -DTILEWISE_WERROR=$(if $(WERROR),ON,OFF)

.PHONY: all mpi install demo test test-sanitized test-neon test-mpi lint format bench bench-mpi
.PHONY: clean for-tests for-mpi-tests
.NOTPARALLEL:

all:
	@scripts/setup build
	@$(call compile,build)

mpi:
	@scripts/setup build mpi
	@$(call compile,build,-DTILEWISE_MPI=ON)

install: all
	cmake --install build --prefix $(PREFIX)

demo: all
	build/tilewise bench $(if $(MATRIX),"$(MATRIX)",--random 2048x512 --sparsity 0.9)

# PyTorch's CPU build is a tenth the size of PyPI's, which serves where it cannot be had.
install_python = $(venv)/bin/uv pip install -q --native-tls --no-cache -p $(venv) -r requirements-dev.txt
$(venv)/ready: requirements-dev.txt
	@scripts/setup build test
	$(PYTHON) -m venv $(venv)
	$(venv)/bin/pip install -q uv
	$(install_python) --torch-backend cpu 2>/dev/null || $(install_python)
	touch $@

for-tests: $(venv)/ready
	@scripts/setup build test
	@$(call compile,build,$(checked) -DTILEWISE_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/$(venv)/bin/python)

for-mpi-tests: for-tests mpi

test: for-tests
	$(call run_c_tests,build)
	PYTHONPATH=$(CURDIR)/build/python $(venv)/bin/python -m pytest -q

test-sanitized:
	@scripts/setup build test
	@$(call compile,build/sanitized,$(checked) -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS='-O1 -g1 $(sanitizers)')
	$(call run_c_tests,build/sanitized)

test-neon:
	@scripts/setup build neon
	@$(call compile,build/neon,$(checked) -DCMAKE_TOOLCHAIN_FILE=cmake/aarch64.cmake)
	$(call run_c_tests,build/neon) -R neon

# Every rank imports SciPy and pytest, so their bytecode is kept.
test-mpi: for-mpi-tests
	PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX=$(CURDIR)/build/bytecode \
		PYTHONPATH=$(CURDIR)/build/python $(venv)/bin/python -m pytest -q tests/mpi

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
	PYTHONPATH=build/python $(venv)/bin/python bench/run.py $(ARGS)

bench-mpi: for-mpi-tests
	PYTHONPATH=$(CURDIR)/build/python $(venv)/bin/python bench/ranks.py $(ARGS)

clean:
	rm -rf build
