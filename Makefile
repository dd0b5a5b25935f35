PYTHON ?= python3
BIN = .venv/bin
ON_GPU = --device cuda --workers 3

SUITES ?= quickstart defenses studies/defenses-location.toml every-game inversion extraction faces secret-sharer language-models pate studies/pate-mnist.toml studies/gamin-short.toml studies/gamin-literal.toml studies/augmentation.toml studies/resnet9.toml

.PHONY: demo docs test test-slow bench peers results gpu gpu-tests gpu-tables gpu-bench gpu-paper baseline

# Run the quickstart; the report is leakgrid-out/report.html.
demo: .venv/leakgrid.stamp
	$(BIN)/leakgrid run

# Lint, types, import rules and the quick tests. ARGS goes to pytest.
test: $(BIN)/tox
	$(BIN)/tox run -e test -- $(ARGS)

# The end-to-end tests: the guides, real models and servers, the wheel, and the strength of the attacks.
test-slow: $(BIN)/tox
	$(BIN)/tox run -e mlserver,mlflow,slow -- $(ARGS)

# Build the manual, with the published leaderboards, into site/.
docs: .venv/leakgrid.stamp
	$(BIN)/pip install --quiet --editable ".[docs]"
	$(BIN)/mkdocs build

# Each hot path beside its plain baseline. FILE=speed.md keeps the table.
bench: .venv/bench.stamp
	LEAKGRID_BENCH_FILE=$(FILE) $(BIN)/pytest tests/speed --benchmark-quiet $(ARGS)

# Our attacks beside SACRO-ML's and ART's. ARGS names the UCI file adult.data.
peers: $(BIN)/tox
	$(BIN)/tox run -e peers -- $(ARGS)

# Run the SUITES and copy their boards to results/. ARGS goes to `leakgrid run`.
results: .venv/bench.stamp
	for suite in $(SUITES); do $(BIN)/python studies/publish.py $$suite $(ARGS) || exit; done

# All that needs a GPU, most telling first. Each piece is meant to fit in ten minutes, and can be run alone.
gpu: gpu-tests gpu-tables gpu-bench
	$(MAKE) results SUITES=gamin-paper ARGS="$(ON_GPU)"

gpu-tests: .venv/bench.stamp
	$(BIN)/pytest -m gpu

gpu-tables:
	$(MAKE) results SUITES=studies/gamin-tables.toml ARGS="$(ON_GPU)"

gpu-bench:
	$(MAKE) bench FILE=results/speed-gpu.md ARGS="--ignore tests/speed/test_workers.py"

# Nine minutes of the gamin-paper suite, from where it last stopped. It is published once it is whole.
gpu-paper: .venv/bench.stamp
	timeout --signal INT 9m $(BIN)/python studies/publish.py gamin-paper $(ON_GPU)

# Renew the figures that `make test-slow` holds the attacks to.
baseline: .venv/bench.stamp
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
