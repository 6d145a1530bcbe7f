PYTHON ?= python3
BIN := .venv/bin
QUICK := tests/core tests/failures tests/numerics tests/search/test_search.py tests/search/test_minima.py tests/strategies \
	tests/bundle/test_markers.py tests/workflows/test_fix.py tests/workflows/test_needs.py \
	tests/workflows/test_known_file.py tests/experiments \
	tests/workflows/test_evidence.py tests/workflows/test_fix_evidence.py tests/rewrites/test_hard_inputs.py \
	tests/test_layout.py
# The versions that tests/tools and docs/pytorch.md were run with.
TORCH := torch==2.13.0 iree-turbine==3.9.0
WEBGPU := onnxruntime-ep-webgpu==0.4.0

# Tests start hundreds of Python processes, which are slow without cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

# COVERAGE=1 adds what the tests run to .coverage, which `make coverage` reports.
PYTEST := $(BIN)/pytest -q -n 2 $(if $(COVERAGE),--cov --cov-append --cov-report=)

.PHONY: coverage demo test test-long test-quick test-tools lint

demo: .venv/installed
	$(BIN)/reduce examples/cases/shared_memory.onnx --stage compilation --backend rocm \
		--flagfile examples/cases/noise.flags -- --iree-opt-level=O3

test: .venv/installed
	$(PYTEST) --dist worksteal --ignore tests/tools -m 'not long'

# The slowest tests, most of them on the real compiler. With them, `make test` would take over ten minutes on 2 cores.
test-long: .venv/installed
	$(PYTEST) --dist worksteal --ignore tests/tools -m long

# The search, verdicts, bundles and workflows, with no real compiler.
test-quick: .venv/installed
	$(PYTEST) --dist worksteal $(QUICK)

# These need Debian, downloads of several GB, and 14 GB of disk for the lowest and the newest versions that we allow.
# A test whose tool could not be fetched is skipped.
test-tools: .venv/installed
	@tests/tools/get-migraphx.sh .tools/migraphx || echo "*** MIGRAPHX COULD NOT BE FETCHED: ITS TESTS ARE SKIPPED ***" >&2
	@tests/tools/get-mesa.sh || echo "*** MESA COULD NOT BE INSTALLED: THE VULKAN TESTS ARE SKIPPED ***" >&2
	@$(BIN)/python -m pip install --quiet $(TORCH) || echo "*** TORCH COULD NOT BE INSTALLED: THE PYTORCH TESTS ARE SKIPPED ***" >&2
	@tests/tools/get-lavapipe.sh .tools/lavapipe && $(BIN)/python -m pip install --quiet $(WEBGPU) || echo "*** WEBGPU COULD NOT BE INSTALLED: ITS TESTS ARE SKIPPED ***" >&2
	$(PYTEST) --dist loadgroup -rs tests/tools

# The 20 least covered files, and the total.
coverage: .venv/installed
	@$(BIN)/coverage report --sort=cover | sed -n '1,22p;$$p'

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
