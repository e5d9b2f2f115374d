# Benchmarks: see docs/benchmarks.md.

.PHONY: peers bench-local asv-run asv-continuous asv-publish asv-check gpu-check

ASV := $(BIN)/asv
ASV_MACHINE := $(HOME)/.asv-machine.json
PEERS_OUT := runs/peers-$(shell date +%Y%m%d-%H%M%S)
# Revisions for asv-run and asv-continuous, and further flags such as ARGS='--bench Physics'.
REVISIONS ?= HEAD^!
BASE ?= HEAD~1
ARGS ?=
# For gpu-check. CUDA is the release that the installed torch was built for: 12 or 13.
DEVICE ?= cuda
CUDA ?= 13

peers: $(DEV_ENV)
	$(BIN)/silva-bench bench --peers --out $(PEERS_OUT) $(ARGS)
	$(BIN)/silva-bench bench --tables $(PEERS_OUT)

bench-local: $(DEV_ENV)
	$(BIN)/python -m pytest benchmarks $(ARGS)

asv-run: $(DEV_ENV) | $(ASV_MACHINE)
	$(ASV) run --show-stderr $(ARGS) $(REVISIONS)

asv-continuous: $(DEV_ENV) | $(ASV_MACHINE)
	$(ASV) continuous --show-stderr --factor 1.25 --interleave-rounds $(ARGS) $(BASE) HEAD

asv-publish: $(DEV_ENV)
	$(ASV) publish

# In the current environment, once each: every meter on torch, and the three main workloads on JAX.
asv-check: $(DEV_ENV) | $(ASV_MACHINE)
	$(ASV) check --python=same
	$(ASV) run --python=same --quick --dry-run --show-stderr \
		--bench "Equilibrium\..*'torch', 'auto', 32" --bench "track_error.*'jax', 'auto', (8|32)\)"

# Every step runs, so that one visit to a GPU shows all that fails there.
gpu-check: $(ENV)
	$(PIP_INSTALL) --editable '.[jax-cuda$(CUDA)]'
	status=0; \
	$(BIN)/silva-bench verify --device $(DEVICE) || status=1; \
	$(BIN)/silva-bench selftest --device $(DEVICE) || status=1; \
	$(BIN)/silva-bench bench --device $(DEVICE) \
		--workload benchmarks/conv_deq.py:TORCH --workload benchmarks/conv_deq.py:JAX || status=1; \
	for backend in torch jax; do $(BIN)/python benchmarks/conv_deq.py $$backend $(DEVICE) || status=1; done; \
	$(BIN)/silva-bench bench --device $(DEVICE) --quick --study width --width 256 || status=1; \
	exit $$status

# Only once: asv would replace a description that its user has edited.
$(ASV_MACHINE): | $(DEV_ENV)
	$(ASV) machine --yes > /dev/null
