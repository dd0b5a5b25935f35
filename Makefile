PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test bench baseline

# Run the quickstart; the report is leakgrid-out/report.html.
demo: .venv/leakgrid.stamp
	$(BIN)/leakgrid run

# Lint, types, import rules, tests and attack strength. ARGS goes to pytest.
test: $(BIN)/tox
	$(BIN)/tox run -- $(ARGS)

# Each hot path beside its plain baseline. FILE=speed.md keeps the table.
bench: .venv/bench.stamp
	LEAKGRID_BENCH_FILE=$(FILE) $(BIN)/pytest tests/speed --benchmark-quiet $(ARGS)

# Renew the figures that `make test` holds the attacks to.
baseline: .venv/leakgrid.stamp
	out=$$(mktemp -d) && $(BIN)/leakgrid run results/ci/grid.toml --device cpu --out $$out \
		&& cp $$out/results.csv results/ci/ && rm -r $$out

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(BIN)/tox: | $(BIN)/pip
	$(BIN)/pip install --quiet "tox>=4.20"

# torch goes first, at the release that the tests pin.
.venv/leakgrid.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/bench.stamp: .venv/leakgrid.stamp
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@
