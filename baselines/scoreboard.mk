# The libraries' whole gates take about ten minutes of processor time, so no other target runs them.
LIBRARIES ?= $(basename $(notdir $(wildcard baselines/*.toml)))
BOARD := runs/scoreboard-$(shell date +%Y%m%d-%H%M%S)
SCOREBOARD ?= $(BOARD)/page
VERIFY_LIBRARIES = $(BIN)/silva-bench verify $(LIBRARIES:%=--subject %) --baseline $(BOARD)/known.toml

.PHONY: scoreboard

# The page is built even if a library has changed, since it shows how; the exit status still tells.
scoreboard: $(DEV_ENV)
	mkdir -p $(BOARD)
	cat $(LIBRARIES:%=baselines/%.toml) > $(BOARD)/known.toml
	status=0; \
	$(VERIFY_LIBRARIES) --out $(BOARD)/gate || status=$$?; \
	$(VERIFY_LIBRARIES) --check work-precision --thorough --jobs 1 --out $(BOARD)/work || status=$$?; \
	$(BIN)/silva-bench report $(BOARD)/gate $(BOARD)/work --format scoreboard --out $(SCOREBOARD) && exit $$status
