# `make demo` and `make test` do their own set-up in .venv.
PYTHON ?= python3
BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: demo test lint driver

demo: .venv/demo.stamp driver
	$(BIN)/kreg test --all
	$(BIN)/kreg tune conv2d --budget 20

test: .venv/dev.stamp driver
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/demo.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[cpu]"
	touch $@

.venv/dev.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[cpu,tf,onnx,gguf,numba,cluster,dev]"
	touch $@ .venv/demo.stamp

# The cpu extra holds a runtime for x86-64 alone.
driver:
	@if [ "$$(uname -m)" != x86_64 ] && ! $(BIN)/kreg devices >/dev/null 2>&1; then \
		echo "There is no working OpenCL driver; installing the distribution's PoCL."; \
		if command -v apt-get >/dev/null; then $(SUDO) apt-get update && $(SUDO) apt-get install -y pocl-opencl-icd; \
		elif command -v dnf >/dev/null; then $(SUDO) dnf install -y pocl; \
		else echo "Install PoCL with this system's package manager, then run make again."; exit 2; fi; \
	fi
