EXAMPLES := build/examples
# The tests run a second build, under sanitizers.
CHECKED_EXAMPLES := build/tests/examples
DEMO_PACKAGES := libsqlite3-dev libpq-dev
EXAMPLE_HEADERS := $(HEADERS) $(wildcard adapters/*.h examples/*.h examples/*/*.h)
CI_PACKAGES += $(DEMO_PACKAGES)

.PHONY: demo demo-packages

# Unexpanded, and through the environment, so that a password may hold any character.
unexport URL
demo: export DEMO_URL := $(value URL)
demo: $(EXAMPLES)/demo ## Watch 32 threads share 4 SQLite connections, or PostgreSQL's with URL=postgresql://...
	@if [ -n "$$DEMO_URL" ]; then exec $< postgres "$$DEMO_URL"; else exec $< sqlite $<.db; fi

demo-packages:
	@scripts/need $(CORE_PACKAGES) $(DEMO_PACKAGES)

tidy/examples/% types/examples/%: LINT_FLAGS = -D_GNU_SOURCE

$(EXAMPLES)/%: EXAMPLE_FLAGS = $(CFLAGS)
$(EXAMPLES)/%: ALLOCATOR = $(JEMALLOC)
$(CHECKED_EXAMPLES)/%: EXAMPLE_FLAGS = $(SANITIZE)

# Compiles the C files among the prerequisites and links them with the objects.
define build_example
@mkdir -p $(@D)
@echo "Building $@"
@$(CC) $(EXAMPLE_FLAGS) -D_GNU_SOURCE $(INCLUDES) $(filter %.c %.o,$^) -o $@ $(1)
endef
EXAMPLE_LIBS = $(ALLOCATOR) -lpq -lsqlite3 $(CORE_LIBS)
in_both_builds = $(EXAMPLES)/$(1) $(CHECKED_EXAMPLES)/$(1)

$(call in_both_builds,implementation.o): examples/implementation.c $(HEADERS) $(wildcard adapters/*.h) | demo-packages
	$(call build_example,-c -pthread)

$(EXAMPLES)/demo: $(wildcard examples/demo/*.c) $(EXAMPLES)/implementation.o $(EXAMPLE_HEADERS)
	$(call build_example,$(EXAMPLE_LIBS))
