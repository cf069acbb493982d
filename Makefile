PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
RUNNABLE := .venv/.runnable
READY := .venv/.installed
SANDBOX := $(wildcard expt/sandbox/native/*)
# Apart from the rest, since TensorFlow and Keras would take seconds to import them in every test.
FRAMEWORKS := .venv/frameworks/site-packages

.PHONY: demo test test-sites kills quick lint bench gpu-check wheel-check pins

demo: $(RUNNABLE)
	$(BIN)/python -m expt workload=matmul threading=default,omp1 runtime.onednn=null,true measure.seconds=1 -m
	@echo; $(BIN)/python -m expt report | sed -n '1,/^$$/p'

# Many tests wait for a daemon or a planted sleep, so three workers keep two cores busy.
test: $(READY)
	$(BIN)/python -m pytest -n 3 --dist loadgroup -m "not alone and not sites"
	$(BIN)/python -m pytest -m "alone and not sites"

# Other MPIs, Pythons, shells and servers, which the scripts in .ci install; and the longest tests.
test-sites: $(READY) $(FRAMEWORKS)
	$(BIN)/python -m pytest -n 3 --dist loadgroup --no-loadscope-reorder -m "sites and not alone"
	$(BIN)/python -m pytest -m "sites and alone"

kills: $(READY)
	KILLS=1000 $(BIN)/python -m pytest -n 2 -rP --timeout 0 tests/sites/test_kills.py

quick: $(READY)
	$(BIN)/python -m pytest -q -n 2 -m "not slow and not sites"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY) $(FRAMEWORKS)
	$(INSTALL) --editable '.[bench]'
	$(BIN)/python -m benchmarks $(ONLY)

# In a Python that has PyTorch, JAX, setuptools and what expt needs but TensorFlow. It needs no network.
gpu-check:
	$(PYTHON) -m pip install --quiet --no-index --no-deps --no-build-isolation --upgrade --target build/gpu-check .
	PYTHONPATH=$(CURDIR)/build/gpu-check:$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) -P -m benchmarks.gpu_check

wheel-check: $(READY)
	.ci/check-install wheel

# After upgrading packages in .venv, record the versions that were tested.
pins: $(READY)
	$(BIN)/pip list --format=freeze --exclude expt --exclude pip --exclude setuptools > constraints.txt

$(RUNNABLE): pyproject.toml constraints.txt $(SANDBOX)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

$(READY): pyproject.toml constraints.txt $(SANDBOX)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[dev]'
	touch $@ $(RUNNABLE)

$(FRAMEWORKS): .ci/frameworks.txt | $(READY)
	rm -rf $@ $@.partial
	$(INSTALL) --requirement $< --target $@.partial
	mv $@.partial $@
