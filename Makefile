PYTHON ?= python3
BIN := .venv/bin
PACKAGES := agent bpf cli collective common fabric switchsim
NATIVE := $(wildcard bpf/c/* switchsim/c/*)

.PHONY: setup system-packages demo test lint format bench bench-failover bench-collectives soak clean

setup: .venv/installed

system-packages:
	@scripts/system-packages

# Installing is what compiles the BPF objects and the traffic tool.
.venv/installed: pyproject.toml setup.py $(NATIVE) | system-packages
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/faultctl demo

test: setup
	$(BIN)/pytest

# mypy cannot follow an editable install, so it is shown the folders under their import name.
lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typing/railguard
	ln -sf $(abspath $(PACKAGES)) build/typing/railguard/
	$(BIN)/mypy -p railguard
	$(BIN)/mypy examples benchmarks

format: setup
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: bench-failover bench-collectives

bench-failover: setup
	$(BIN)/python benchmarks/failover.py

bench-collectives: setup
	$(BIN)/python benchmarks/planner.py
	$(BIN)/python benchmarks/collectives.py

soak: setup
	TORCH_CPP_LOG_LEVEL=ERROR $(BIN)/pytest -s tests/soak_collectives.py

clean:
	rm -rf .venv build bpf/objects switchsim/bin *.egg-info
