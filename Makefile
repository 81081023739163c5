PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo chart test pytest real quick crashes chaos docs record lint bench replay compile install

demo: install
	$(BIN)/drover demo $(ARGS)

# Builds the image, and installs the chart on the real nodes of a running lab: see docs/guides/deploying.md.
chart: install
	$(BIN)/python -m tools.lab_chart $(ARGS)

# mypy uses one core for a minute or more, so it runs beside the tests.
test: install
	$(MAKE) --no-print-directory -j2 lint pytest

# A lab spends most of its time waiting, so it takes six to keep two cores busy.
pytest: compile
	$(BIN)/pytest -n 6 --dist worksteal $(ARGS)

# The tests on real kubelets, which need root. `test` runs them too.
real: compile
	$(BIN)/pytest tests/real $(ARGS)

# The edit loop: the unit tests, and the workflows on Temporal with fake activities. No Kubernetes.
quick: install
	$(BIN)/pytest tests/workflows tests/unit -n 2 --dist worksteal -q $(ARGS)

# Every case of the sweeps of which `test` takes a sample, such as a kill at every cloud call.
crashes: compile
	WHOLE_SWEEP=1 $(BIN)/pytest tests/e2e -m sweep -n 3 --dist worksteal -rP --show-capture=stdout $(ARGS)

# The settings, the commands, the table of clouds and the chart's CRD, from the code.
docs: install
	$(BIN)/python -m tools.reference

# Random operations while Drover's processes, Temporal and the API server are killed: see docs/project/chaos.md.
chaos: compile
	$(BIN)/python -m benchmarks.chaos $(ARGS)

# What a release stored and promised, which every later one is tested against: `make record RELEASE=1.2.0`.
record: compile
	$(BIN)/python -m tests.upgrades.record "$(RELEASE)" $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: compile
	$(BIN)/python -m benchmarks $(ARGS)

replay: compile
	$(BIN)/python -m benchmarks.replay "$(or $(TRACE),$(error Name a trace of faults: make replay TRACE=path))" $(ARGS)

# Where PYTHONDONTWRITEBYTECODE is set, each command that a test runs would compile its modules again.
compile: install
	$(BIN)/python -m compileall -q activities drover starters workers workflows tests/support

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Drover needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
