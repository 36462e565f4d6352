# `make` sets everything up and runs the pipeline. `make test` runs the tests.
PYTHON ?= python3
UV_VERSION := 0.14.0
BIN := .venv/bin
# DVC's stages find their Python on PATH.
export PATH := $(CURDIR)/$(BIN):$(PATH)
# Open3D links against these Debian packages, even without a display.
OPEN3D_NEEDS := libusb-1.0-0 libgl1 libegl1 libx11-6 libudev1 libidn2-0
# A version, which uv fetches if it must, or a path.
NEWEST ?= 3.14
NEED_EXTRAS := perceptual pipeline registry shapes sonar stages sweep
APT := $(if $(filter 0,$(shell id -u)),,sudo) apt-get

.PHONY: repro setup test newest lint acceptance operations bench up down

repro: setup
	$(BIN)/python -m stages check
	$(BIN)/dvc repro

setup: .venv/.open3d

test: setup
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m 'not slow'

# The core alone, as `pip install .` resolves it today, on the newest Python.
newest: | .uv/bin/uv
	.uv/bin/uv venv --clear --python '$(NEWEST)' .newest
	.uv/bin/uv --no-config pip install --python .newest --reinstall-package bridgecore \
		'.[export,tables]' hypothesis pytest-xdist scikit-image
	.newest/bin/pytest -n 2 --dist loadfile -m 'not slow' $(NEED_EXTRAS:%=--ignore-glob '*/test_%.py')

acceptance: setup
	$(BIN)/pytest -m slow
	$(BIN)/pytest -s tests/acceptance

operations: setup
	$(BIN)/pytest -s tests/operations

bench: setup
	$(BIN)/bridgecore bench

up down: setup
	$(BIN)/python -m infra $@

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# uv lives in the checkout, so that nothing is installed system-wide.
.uv/bin/uv:
	$(PYTHON) -m pip install --quiet --target .uv uv==$(UV_VERSION) \
		|| { $(PYTHON) -m venv .uv && .uv/bin/pip install --quiet uv==$(UV_VERSION); } \
		|| { $(APT) update && $(APT) install --yes python3-pip \
			&& $(PYTHON) -m pip install --quiet --target .uv uv==$(UV_VERSION); }

.venv/.synced: pyproject.toml uv.lock | .uv/bin/uv
	.uv/bin/uv sync --locked --all-extras
	touch $@

# Only meshes and the sonar simulator need Open3D, so the rest goes on where this fails.
.venv/.open3d: .venv/.synced
	{ $(BIN)/python -c 'import open3d' 2>/dev/null \
		|| { $(APT) update && $(APT) install --yes $(OPEN3D_NEEDS); }; } && touch $@ \
		|| echo "Open3D cannot load: install your system's $(OPEN3D_NEEDS)" >&2
