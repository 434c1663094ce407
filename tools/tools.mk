TOOL_PACKAGES := libinih-dev libjansson-dev libpq-dev libhiredis-dev libmariadb-dev libsqlite3-dev \
    liburiparser-dev gnuplot-nox
CI_PACKAGES += $(TOOL_PACKAGES)

TOOL_SOURCES := $(wildcard tools/*.c)
TOOL_HEADERS := $(HEADERS) $(wildcard tools/*.h adapters/*.h)
TOOL_FLAGS := -D_GNU_SOURCE
TOOL_LIBS := -linih -ljansson -lpq -lhiredis -lmariadb -lsqlite3 -luriparser $(CORE_LIBS)

tidy/tools/% types/tools/%: LINT_FLAGS := $(TOOL_FLAGS)

.PHONY: tools tool-packages

tools: build/cpool ## Build the cpool command as build/cpool

tool-packages:
	@scripts/need $(CORE_PACKAGES) $(TOOL_PACKAGES)

build/tools/%.o: tools/%.c $(TOOL_HEADERS) | tool-packages
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(WARNINGS) $(TOOL_FLAGS) $(INCLUDES) -c $< -o $@

build/cpool: $(TOOL_SOURCES:%.c=build/%.o)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@ $(TOOL_LIBS) $(JEMALLOC)
