# A thin front for CMake. For example: make test BUILD=build-tsan OPTIONS=-DSENNET_SANITIZE=thread
BUILD ?= build
KILLS ?= 1000
SEED ?= 1
# The commit of release 0.1.0, for `make compat`.
RELEASE ?= d40fd3460915ca445defc56a61954d6fbf204be6
JOBS ?= $(shell nproc)
MAKEFLAGS += --no-print-directory

build = cmake --build $(BUILD) --parallel $(JOBS)
torture = TORTURE_KILLS=$(KILLS) TORTURE_SEED=$(SEED) $(BUILD)/tests/suite

.PHONY: all configure demo test bench torture model ptx docs coverage abi abi-baseline compat install dist clean
all: configure
	@$(build)

configure:
	@cmake -S . -B $(BUILD) --log-level=WARNING $(OPTIONS)

demo: configure
	@$(build) --target demo store_weights
	@printf '\nA channel:\n' && $(BUILD)/examples/demo
	@printf '\nA store:\n' && $(BUILD)/examples/store_weights

test: all
	cd $(BUILD) && ctest --output-on-failure --parallel 4 $(CTEST)

bench: configure
	@$(build) --target bench
	$(BUILD)/bench/bench $(ONLY)

torture: configure
	@$(build) --target suite
	$(if $(filter channel,$(or $(ONLY),channel)),$(torture) torture)
	$(if $(filter queue,$(or $(ONLY),queue)),$(torture) queue_torture)
	$(if $(filter store,$(or $(ONLY),store)),$(torture) store_torture)

model:
	sh tests/model/check.sh

ptx: configure
	@$(build) --target ptx

docs:
	@mkdir -p $(BUILD)
	SENNET_REFERENCE=$(BUILD)/reference doxygen docs/Doxyfile
	@echo "The reference is $(BUILD)/reference/html/index.html"

# Every line counts, also those that only a GPU reaches.
coverage:
	rm -f $$(find build-coverage -name '*.gcda' 2>/dev/null)
	SENNET_DRIVER=soft $(MAKE) test BUILD=build-coverage OPTIONS=-DSENNET_COVERAGE=ON
	gcovr --filter src/ --gcov-ignore-parse-errors all --fail-under-line 90 build-coverage/CMakeFiles

abi: configure
	@$(build) --target sennet grown_library
	sh cmake/abi.sh check include $(BUILD)/libsennet.so cmake/sennet.abi
	sh cmake/abi.sh check $(BUILD)/tests/grown/include $(BUILD)/tests/grown/libsennet.so cmake/sennet.abi
	sh tests/growth/abi_rules.sh

abi-baseline: configure
	@$(build) --target sennet
	sh cmake/abi.sh describe include $(BUILD)/libsennet.so >$(BUILD)/sennet.abi
	cp $(BUILD)/sennet.abi cmake/sennet.abi

compat: configure
	@$(build) --target sennet sennet_tool grown_library
	sh tests/compat/compat.sh $(BUILD) $(RELEASE)

install: configure
	@$(build) --target installed_files
	cmake --install $(BUILD) $(if $(PREFIX),--prefix "$(PREFIX)")

dist:
	sh python/dist.sh

clean:
	rm -rf $(BUILD) demo.ppm
