PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
CLIENTS := $(VENV)/providers/.ready
# Most cluster tests wait for Slurm's clock, so more run side by side than there are cores.
JOBS ?= 6
# Libraries are compiled when first imported, since most of their files never are.
unexport PYTHONDONTWRITEBYTECODE
LIBRARIES := torch._dynamo, torch.distributed.fsdp, lightning, accelerate, wandb, sklearn.datasets, \
	ray.scripts.scripts, ray._private.worker, ray.dashboard.utils, ray.util.multiprocessing, submitit, \
	transformers.trainer, pytorch_lightning, optuna, hydra

.PHONY: demo quick test suite provider-clients lab-packages lab-tools lint bench gpu-check

demo: $(VENV)/.ready
	$(BIN)/python examples/train_ddp.py

quick: lint
	$(MAKE) suite CI= CLUSTER= CLIENTS= JOBS=3 ARGS='-m "not (cluster or torch or slow)" $(ARGS)'

test: lint suite

# The first three lines compile the libraries once. The lab's user is not allowed to.
suite: $(VENV)/.ready $(CLIENTS) lab-packages lab-tools
	$(BIN)/python -m compileall -q ddpw_hpc
	$(BIN)/python -c 'import gc, os; gc.disable(); import $(LIBRARIES); os._exit(0)'
	-$(BIN)/pytest --collect-only $(ARGS) >/dev/null
	CLUSTER=$(CLUSTER) $(BIN)/pytest -n $(JOBS) --dist load --maxschedchunk 1 $(ARGS)

# The providers' own clients pin libraries that we use too, so they get an environment of their own.
provider-clients: $(CLIENTS)
$(VENV)/providers/.ready: tests/cloud/clients.txt | $(VENV)/.ready
	$(PYTHON) -m venv --without-pip $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python -r $< \
		|| $(BIN)/pip --python $(@D)/bin/python install --quiet --no-compile -r $<
	touch $@

# The dashboard's tests drive a browser on the lab's login host.
lab-packages:
	$(if $(filter CI=true CLUSTER=1,CI=$(CI) CLUSTER=$(CLUSTER)),tests/slurm-lab install browser)

# Without micromamba, the tests of Apptainer and MPI are skipped and say why.
lab-tools:
	-$(if $(filter CI=true CLUSTER=1,CI=$(CI) CLUSTER=$(CLUSTER)),tests/slurm-lab install tools)

lint: $(VENV)/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(VENV)/.ready
	CLUSTER=$(CLUSTER) $(BIN)/python -m benchmarks $(ARGS)

# make turns every failure into exit code 2. Only under --question does it pass a 1 on, and it then
# runs only the lines that start with a plus.
ifeq ($(MAKECMDGOALS),gpu-check)
MAKEFLAGS += --question
endif
gpu-check:
	+@MAKEFLAGS= $(MAKE) --silent --no-print-directory $(VENV)/.ready PYTHON=$(PYTHON)
	+@MAKEFLAGS= $(BIN)/python -m tests.gpu_check $(ARGS)

# uv is several times faster, but reads none of pip's settings. So pip picks the build of torch, and
# installs whatever uv could not.
$(VENV)/.ready: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile -c requirements-dev.txt uv
	echo torch >$(VENV)/left-to-pip.txt
	-$(BIN)/uv pip install --quiet --python $(BIN)/python --excludes $(VENV)/left-to-pip.txt \
		-r requirements-dev.txt
	$(BIN)/pip install --quiet --no-compile -r requirements-dev.txt -e .
	touch $@
