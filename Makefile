PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
READY := .venv/.installed
# Apart from the rest, since TensorFlow and Keras would take seconds to import them in every test.
FRAMEWORKS := .venv/frameworks/site-packages

.PHONY: demo test test-sites quick lint bench wheel-check pins

demo: $(READY)
	$(BIN)/python -m expt workload=matmul threading=omp1,omp2 runtime.onednn=false,true measure.repeats=3 measure.seconds=1 -m

test: $(READY)
	$(BIN)/python -m pytest -n 2 --dist loadgroup -m "not alone and not sites"
	$(BIN)/python -m pytest -m "alone and not sites"

# Other MPIs, Pythons, shells and servers, which the scripts in .ci install; and the longest tests.
test-sites: $(READY) $(FRAMEWORKS)
	$(BIN)/python -m pytest -m sites

quick: $(READY)
	$(BIN)/python -m pytest -q -n 2 -m "not slow and not sites"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY) $(FRAMEWORKS)
	$(BIN)/python -m benchmarks $(ONLY)

wheel-check: $(READY)
	.ci/check-install wheel

# After upgrading packages in .venv, record the versions that were tested.
pins: $(READY)
	$(BIN)/pip list --format=freeze --exclude expt --exclude pip --exclude setuptools > constraints.txt

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

$(FRAMEWORKS): .ci/frameworks.txt | $(READY)
	rm -rf $@ $@.partial
	$(BIN)/pip install --quiet --constraint constraints.txt --requirement $< --target $@.partial
	mv $@.partial $@
