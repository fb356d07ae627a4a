PYTHON ?= python3
VENV ?= .venv
# Each mix of options is ten cases.
MIXES ?= 40
# The modules of benchmarks/ that `make benchmarks` runs. One alone is `make benchmark-weather`.
BENCHMARKS := weather losses runs callback command_line weather_files reading report_size survey survey_runs launches
BIN := $(VENV)/bin
READY := $(VENV)/.installed
RIVALS := $(VENV)/.rivals

# Threads that spin while they wait would starve the other worker.
test fuzz: export OMP_WAIT_POLICY = passive

.PHONY: demo test fuzz lint benchmark benchmarks gpu docs

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: $(READY)
	$(BIN)/stfmetrics demo --out demo

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --durations 15

fuzz: $(READY)
	STFMETRICS_FUZZ=$(MIXES) $(BIN)/pytest --numprocesses 2 tests/test_fuzz.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(RIVALS): $(READY)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[benchmark]"
	touch $@

benchmark: $(RIVALS)
	$(BIN)/python -m benchmarks

benchmark-%: $(RIVALS)
	$(BIN)/python -m benchmarks.$* $(ARGS)

benchmarks: benchmark $(BENCHMARKS:%=benchmark-%)

gpu: $(READY)
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'no CUDA GPU'"
	$(BIN)/pytest --numprocesses 4 tests/test_cuda.py
	$(BIN)/python -m benchmarks --device cuda

docs: $(READY)
	$(BIN)/mkdocs build --strict
