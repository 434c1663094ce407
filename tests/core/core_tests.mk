TESTS += test-core
CHECKS += coverage
COVERAGE_PACKAGES := gcovr clang libclang-rt-dev llvm
CI_PACKAGES += libcriterion-dev $(COVERAGE_PACKAGES)

# To run on another architecture, set CC, CORE_TESTS (a folder of its own) and RUN (an emulator).
CORE_TESTS ?= build/tests/core
RUN ?=
# Criterion's options, such as --filter 'backoff/*'.
ONLY ?=

CORE_TEST_SOURCES := $(wildcard tests/core/*.c tests/support/*.c)
CORE_TEST_HEADERS := $(wildcard tests/core/*.h tests/support/*.h src/*.h) $(HEADERS)
CORE_TEST_FLAGS := -D_GNU_SOURCE= -Itests
# These measure the ordinary build, with jemalloc and no instrumentation.
CORE_COST_SOURCES := $(wildcard tests/core/cost_*.c)

tidy/tests/core/% tidy/tests/support/%: LINT_FLAGS := $(CORE_TEST_FLAGS)

# $(1): the variant; $(2): its sources; $(3): its compiler flags; $(4): its libraries.
# Only the pool gains from optimising, and the tests compile three times as fast without.
define core_test_variant
$(CORE_TESTS)/$(1)/%.o: tests/%.c $(CORE_TEST_HEADERS) | core-test-packages
	@mkdir -p $$(@D)
	@echo "$$(CC) $$@"
	@$$(CC) $(3) $$(if $$(filter core/implementation core/cost_% core/stress,$$*),,-O0) \
	    -Wall -Wextra -Werror $(CORE_TEST_FLAGS) -I. -pthread -c $$< -o $$@

$(CORE_TESTS)/$(1)/run: $(patsubst tests/%.c,$(CORE_TESTS)/$(1)/%.o,$(2))
	@$$(CC) $(3) $$^ -o $$@ $$(LDFLAGS) -lcriterion $(4) $(CORE_LIBS)
endef

CORE_BEHAVIOUR_SOURCES := $(filter-out $(CORE_COST_SOURCES),$(CORE_TEST_SOURCES))
# The builtin fork would reset the counts of what runs in the child before it returns.
COVERAGE_FLAGS := -O0 --coverage -fno-builtin-fork -fprofile-update=atomic -Isrc
$(eval $(call core_test_variant,plain,$(CORE_TEST_SOURCES),$$(CFLAGS),$$(JEMALLOC)))
$(eval $(call core_test_variant,sanitized,$(CORE_BEHAVIOUR_SOURCES),$$(SANITIZE) -DSANITIZED -DCPOOL_DEBUG))
$(eval $(call core_test_variant,coverage,$(CORE_BEHAVIOUR_SOURCES),$(COVERAGE_FLAGS) -DCOVERAGE))

.PHONY: test-core test-core-plain test-core-sanitized coverage core-test-packages

core-test-packages:
	@scripts/need $(CORE_PACKAGES) libcriterion-dev

test-core: ## Test the pool against its promises on a mock adapter, plain and sanitized
	@$(MAKE) test-core-plain
	@$(MAKE) test-core-sanitized

test-core-plain test-core-sanitized test-core-coverage: test-core-%:
	@$(MAKE) -j$$(nproc) $(CORE_TESTS)/$*/run
	timeout 600 $(RUN) $(CORE_TESTS)/$*/run -j4 $(ONLY)

# The other suites that reach src/, built from it with gcov's counters.
COVERED := $(CORE_TESTS)/coverage

.SECONDEXPANSION:
$(COVERED)/reports: $$(REPORT_TESTS) $$(TOOL_HEADERS) $(CORE_TEST_HEADERS) | tool-test-packages
	@mkdir -p $(@D)
	$(CC) $(COVERAGE_FLAGS) -I. $(REPORT_TESTS) -o $@ -lcriterion -ljansson $(CORE_LIBS)

# Only Clang gives the explorer's coroutines their own thread-locals.
$(COVERED)-explore/run: tests/explore/subject.c $$(EXPLORE_OBJECTS) $(CORE_TEST_HEADERS)
	@mkdir -p $(@D)
	clang --coverage -fno-pie -femulated-tls -Isrc -c $< -o $@.o
	clang --coverage -no-pie $@.o $(EXPLORE_OBJECTS) -o $@ -lck

coverage: $$(TEST_LOCALE) ## Measure the tests' coverage of src/, and fail below 95% of its lines
	@scripts/need $(COVERAGE_PACKAGES)
	@$(MAKE) -j$$(nproc) $(COVERED)/run $(COVERED)/reports $(COVERED)-explore/run
	@find $(COVERED) $(COVERED)-explore -name '*.gcda' -delete
	@$(MAKE) test-core-coverage
	$(IN_TEST_LOCALES) $(COVERED)/reports -j1
	$(COVERED)-explore/run sample random 0 3000
	gcovr --filter src/ --json $(COVERED)/gcc.json $(COVERED)
	gcovr --filter src/ --json $(COVERED)/clang.json --gcov-executable 'llvm-cov gcov' $(COVERED)-explore
	gcovr -a $(COVERED)/gcc.json -a $(COVERED)/clang.json --fail-under-line 95
