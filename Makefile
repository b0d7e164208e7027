PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint envs/constraints.txt
# One more than the cores, since many tests wait for a queue or a timeout.
WORKERS ?= $(shell cores=$$(nproc 2>/dev/null || echo 4); echo $$((cores < 8 ? cores + 1 : 8)))
PYTEST = $(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal

.PHONY: demo install test test-quick test-slow test-lowest lint format bench schema

demo: install
	$(BIN)/snakemake

install: .venv/extra-dev

test: install
	$(PYTEST) -m "not slow"

# Tests of plain functions, with no Snakemake, job or server.
QUICK := study/test_extends study/test_extend_from study/test_like_and_lists study/test_selectors study/test_twins \
	metrics/test_mixed_metrics metrics/test_resumed_metrics metrics/test_scores_and_gaps metrics/test_tensorboard_metrics \
	runs/test_command runs/test_extra_metrics_file runs/test_hydra runs/test_scoring runs/test_status \
	adaptive/test_search adaptive/test_search_method adaptive/test_trial_points adaptive/test_tune_key \
	analysis/test_answer_and_divergence analysis/test_curve_scores analysis/test_interval_statistics backends/test_packing
test-quick: install
	$(BIN)/pytest -m "not slow" $(QUICK:%=tests/%.py)

# Real time limits, the demo's training, other people's trainers, Firefox and WebKit.
test-slow: .venv/extra-integration
	$(PYTEST) -m slow

# The tests that lean most on libraries, with the oldest versions that pyproject.toml allows.
LOWEST := .venv/lowest
test-lowest: install
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable '.[mlflow]'
	$(BIN)/uv pip install --quiet --python $(LOWEST) --constraint envs/constraints.txt hypothesis pytest
	$(LOWEST)/bin/pytest -m "not slow" --disable-warnings tests/study tests/metrics \
		tests/analysis/test_interval_statistics.py tests/publish/test_publish_hub.py \
		tests/tracking/test_mlflow_tracking.py tests/tracking/test_wandb_connection.py

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile rules
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix
	$(BIN)/ruff format
	$(BIN)/snakefmt Snakefile rules

bench: .venv/extra-integration .venv/extra-bench
	for name in many_seeds packs launching observing planning finished commands idle report_scale page_scale \
		metrics_reading against_zoo same_returns watching repeated_work actor_learner_returns; do \
		$(BIN)/python benchmarks/$$name.py || exit; \
	done

schema: install
	$(BIN)/rlgrid schema > study.schema.json

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/extra-%: pyproject.toml envs/constraints.txt | $(BIN)/python
	@echo "Installing into .venv; the first time takes a few minutes."
	$(PIP) --editable '.[dev,$*]'
	$(BIN)/python -m compileall -q scripts
	@touch $@
