PYTHON ?= python3
BIN := .venv/bin
# The tests start gpugate many times. Without stored bytecode, each start compiles it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-unit lint manifests images bench clean

install: .venv/.dev

.venv/.demo: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[demo]'
	touch $@

.venv/.dev: .venv/.demo
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[demo,html,dev]'
	touch $@

demo: .venv/.demo
	$(BIN)/gpugate demo

# In the order of the folders, the short unit tests come last and keep every core busy to the end.
test: .venv/.dev
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

test-unit: .venv/.dev
	$(BIN)/pytest --numprocesses 3 --dist worksteal --ignore tests/e2e -m "not control_plane"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

manifests: .venv/.dev
	$(BIN)/python -m scripts.render

images: .venv/.dev
	$(BIN)/python -m scripts.check_images

bench: .venv/.dev
	$(BIN)/python -m benchmarks

clean:
	rm -rf .venv dist
