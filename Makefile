PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin

.PHONY: run setup test test-slow test-image lint lock bench soak study-flowers study-ddn

run: setup
	$(BIN)/greenfly serve $(ARGS)

setup: .venv/.installed

.venv/.installed: pyproject.toml requirements.lock
	@test -n "$(PYTHON)" || { echo "The locked packages need Python 3.11 to 3.14. Name one with PYTHON=..."; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint requirements.lock --editable '.[dev,huggingface,onnx,s3]'
	touch $@

# Most of these tests are too small to gain from a second thread.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

test-slow: setup
	$(BIN)/pytest -m slow $(ARGS)

test-image: setup
	$(BIN)/pytest -m image $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins what is installed in .venv.
lock:
	$(BIN)/pip freeze --exclude-editable > requirements.lock

# The peers are installed beside .venv's packages, not among them.
.venv-bench/.installed: benchmarks/peers.txt .venv/.installed
	$(BIN)/pip install --no-deps --upgrade --target .venv-bench --requirement benchmarks/peers.txt
	touch $@

bench: .venv-bench/.installed
	PYTHONPATH=.venv-bench $(BIN)/python -m benchmarks $(ARGS)

soak: setup
	$(BIN)/python -m benchmarks.soak $(ARGS)

study-flowers study-ddn: study-%: setup
	$(BIN)/python -m benchmarks.studies.$* $(ARGS)
