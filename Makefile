PYTHON ?= python3
BIN = .venv/bin
KIT ?= gpu-kit
GPU ?= gpu-out
ON_GPU = PYTHONPATH=.:$(GPU)/packages OUT_ROOT=$(GPU) LEAKGRID_DATA_DIR=$(KIT)/data $(PYTHON)

SUITES ?= quickstart standard-table standard-cifar standard-text standard-mnist inversion extraction faces secret-sharer language-models pate studies/pate-mnist.toml studies/gamin-short.toml studies/gamin-literal.toml studies/augmentation.toml studies/resnet9.toml

.PHONY: demo docs test test-slow bench peers results gpu-kit gpu baseline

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

# What `make gpu` needs from a network: the data, and all packages but torch. Use the GPU machine's Python version.
gpu-kit: .venv/leakgrid.stamp
	$(BIN)/pip download --quiet --dest $(KIT)/wheels . pytest pytest-benchmark psutil torch==2.13.0
	rm -f $(KIT)/wheels/torch-* $(KIT)/wheels/triton-* $(KIT)/wheels/nvidia_* $(KIT)/wheels/cuda_*
	for grid in gamin-paper studies/resnet9-lira.toml; do $(BIN)/leakgrid run $$grid --dry-run --data-dir $(KIT)/data || exit; done

# All that needs a GPU, most telling first, with no network. Stop it at any time: it goes on from there.
gpu:
	$(MAKE) --keep-going $(GPU)/tests.done $(GPU)/gamin-paper.done results/speed-gpu.md $(GPU)/resnet9-lira.done

# In a folder of their own, so that the machine's packages stay as they are.
$(GPU)/installed.done:
	$(PYTHON) -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'PyTorch finds no GPU here')"
	$(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target $(GPU)/packages $(KIT)/wheels/*.whl
	touch $@

$(GPU)/tests.done: | $(GPU)/installed.done
	$(ON_GPU) -m pytest -m gpu tests/test_gpu.py tests/core/test_devices.py
	touch $@

$(GPU)/%.done: | $(GPU)/installed.done
	$(ON_GPU) studies/publish.py $(or $(wildcard studies/$*.toml),$*) --device cuda
	touch $@

.DELETE_ON_ERROR:
$(GPU)/speed-%.md: | $(GPU)/installed.done
	LEAKGRID_BENCH_FILE=$@ $(ON_GPU) -m pytest tests/speed/test_$*.py --benchmark-quiet -k "not features"

results/speed-gpu.md: $(patsubst %,$(GPU)/speed-%.md,gamin references dp_sgd teachers exposure pictures)
	{ head -n 4 $<; tail --quiet --lines +5 $^; } > $@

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
