# A thin front for CMake. For example: make test BUILD=build-tsan OPTIONS=-DSENNET_SANITIZE=thread
BUILD ?= build
KILLS ?= 1000
SEED ?= 1
JOBS ?= $(shell nproc)
MAKEFLAGS += --no-print-directory

build = cmake --build $(BUILD) --parallel $(JOBS)

.PHONY: all configure demo test bench torture model ptx install clean
all: configure
	@$(build)

configure:
	@cmake -S . -B $(BUILD) --log-level=WARNING $(OPTIONS)

demo: configure
	@$(build) --target demo
	$(BUILD)/examples/demo

test: all
	cd $(BUILD) && ctest --output-on-failure --parallel 4 $(CTEST)

bench: configure
	@$(build) --target bench
	$(BUILD)/bench/bench $(ONLY)

torture: configure
	@$(build) --target suite
	TORTURE_KILLS=$(KILLS) TORTURE_SEED=$(SEED) $(BUILD)/tests/suite torture

model:
	sh tests/model/check.sh

ptx: configure
	@$(build) --target ptx

install: all
	cmake --install $(BUILD) $(if $(PREFIX),--prefix $(PREFIX))

clean:
	rm -rf $(BUILD) demo.ppm
