PYTHON_VERSION := $(shell cat .python-version)
# Each candidate is run, because pyenv leaves a shim on PATH for a Python that it cannot start.
PYTHON ?= $(shell IFS=:; for directory in $$PATH; do \
	candidate="$$directory/python$(PYTHON_VERSION)"; \
	"$$candidate" -c '' 2>/dev/null && echo "'$$candidate'" && break; done)
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := configs/shapes.jpg --save out

NO_PYTHON := Python $(PYTHON_VERSION) is not on PATH: run `uv python install $(PYTHON_VERSION)` or \
	`pyenv install $(PYTHON_VERSION)`, or pass any from 3.10 to $(PYTHON_VERSION), as in `make demo PYTHON=python3.12`
VENV_IS_SUPPORTED := $(shell $(BIN)/python -c 'import sys; \
	print(10 <= sys.version_info.minor <= $(subst 3.,,$(PYTHON_VERSION)) or "")' 2>/dev/null)

.PHONY: demo test test-fake-cuda gpu-check lint FORCE
.DELETE_ON_ERROR:

# Exit status 3 means that this machine has no TensorRT that can build engines, such as a Mac.
demo: $(VENV)/installed
	$(BIN)/darknet2trt build configs/shapes.cfg -o out/shapes.engine || [ $$? = 3 ]
	@if $(BIN)/darknet2trt doctor | grep -q 'run engines  *yes'; then \
		$(BIN)/darknet2trt run out/shapes.engine $(DEMO); \
	else \
		echo "There is no usable GPU, so the CPU runs the model."; \
		$(BIN)/darknet2trt run configs/shapes.cfg $(DEMO); \
	fi
	@echo "The annotated image is out/shapes.jpg"

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 $(ARGS)

test-fake-cuda: $(VENV)/installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.fake_cuda \
		$(BIN)/python -m pytest -m 'gpu and not slow' --numprocesses 2 $(ARGS)

gpu-check: $(VENV)/installed-dev
	$(BIN)/python -m tools.gpu_check $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# An existing environment is replaced only if its Python is unsupported or does not start.
$(VENV)/pyvenv.cfg: $(if $(VENV_IS_SUPPORTED),,FORCE)
	$(or $(PYTHON),$(error $(NO_PYTHON))) -m venv $(if $(wildcard $@),--clear) $(VENV)

$(VENV)/installed: pyproject.toml $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable '.[cpu]'
	touch $@

$(VENV)/installed-dev: pyproject.toml $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/installed
