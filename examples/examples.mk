EXAMPLES := build/examples
# The tests run a second build, under sanitizers.
CHECKED_EXAMPLES := build/tests/examples
DEMO_PACKAGES := libsqlite3-dev libpq-dev
EXAMPLE_HEADERS := $(HEADERS) $(wildcard adapters/*.h examples/*.h examples/*/*.h)
LOOP_PACKAGES := libhttp-parser-dev libpopt-dev libuv1-dev liburing-dev
LOOP_EXAMPLES := http libuv io_uring
HTTP_SOURCES := $(wildcard examples/http/*.c)
CI_PACKAGES += $(DEMO_PACKAGES) $(LOOP_PACKAGES)

.PHONY: demo examples demo-packages loop-packages

# Unexpanded, and through the environment, so that a password may hold any character.
unexport URL
demo: export DEMO_URL := $(value URL)
demo: $(EXAMPLES)/demo ## Watch 32 threads share 4 SQLite connections, or PostgreSQL's with URL=postgresql://...
	@if [ -n "$$DEMO_URL" ]; then exec $< postgres "$$DEMO_URL"; else exec $< sqlite $<.db; fi

examples: $(addprefix $(EXAMPLES)/,demo $(LOOP_EXAMPLES)) ## Build the demo and the epoll, libuv and io_uring examples

loop-packages:
	@scripts/need $(LOOP_PACKAGES)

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
HTTP_LIBS = -lhttp_parser -lpopt $(EXAMPLE_LIBS)
in_both_builds = $(EXAMPLES)/$(1) $(CHECKED_EXAMPLES)/$(1)

$(call in_both_builds,implementation.o): examples/implementation.c $(HEADERS) $(wildcard adapters/*.h) | demo-packages
	$(call build_example,-c -pthread)

$(EXAMPLES)/demo: $(wildcard examples/demo/*.c) $(EXAMPLES)/implementation.o $(EXAMPLE_HEADERS)
	$(call build_example,$(EXAMPLE_LIBS))

$(call in_both_builds,http): %/http: $(HTTP_SOURCES) %/implementation.o $(EXAMPLE_HEADERS) | loop-packages
	$(call build_example,$(HTTP_LIBS))

$(call in_both_builds,libuv): %/libuv: examples/libuv.c %/implementation.o $(EXAMPLE_HEADERS) | loop-packages
	$(call build_example,-luv $(EXAMPLE_LIBS))

$(call in_both_builds,io_uring): %/io_uring: examples/io_uring.c %/implementation.o $(EXAMPLE_HEADERS) | loop-packages
	$(call build_example,-luring $(EXAMPLE_LIBS))

include bench/server/rules.make
