# Included by examples/examples.mk, whose server this measures.
SERVER_BENCH := $(EXAMPLES)/bench
SERVER_BENCH_PACKAGES := wrk curl jq
SERVER_BENCH_PROGRAMS := $(addprefix $(SERVER_BENCH)/,pooled private resetting hit)
CHECKS += bench-server-smoke
CI_PACKAGES += $(SERVER_BENCH_PACKAGES)

.PHONY: bench-server bench-server-smoke server-bench-packages

bench-server: $(SERVER_BENCH_PROGRAMS) | server-bench-packages ## Measure the HTTP example with wrk, beside private connections (ROUNDS=9 CASES=... CLIENTS=64)
	scripts/with-server postgres -- bench/server/run $(SERVER_BENCH) $(or $(ROUNDS),9) 0.5 $(CASES)

# One short round, which fails on errors and never on speed.
bench-server-smoke: $(SERVER_BENCH_PROGRAMS) | server-bench-packages
	timeout 300 scripts/with-server postgres -- bench/server/run $(SERVER_BENCH) 1 0.1 hit even skewed restart

server-bench-packages:
	@scripts/need $(SERVER_BENCH_PACKAGES)

$(SERVER_BENCH)/private: VARIANT := -include bench/server/private.h
$(SERVER_BENCH)/private: bench/server/private.c bench/server/private.h
$(SERVER_BENCH)/resetting: VARIANT := -include bench/server/resetting.h
$(SERVER_BENCH)/resetting: bench/server/resetting.h
$(addprefix $(SERVER_BENCH)/,pooled private resetting): $(HTTP_SOURCES) $(EXAMPLES)/implementation.o $(EXAMPLE_HEADERS) | loop-packages
	$(call build_example,$(VARIANT) $(HTTP_LIBS))

$(SERVER_BENCH)/hit: bench/server/hit.c bench/support.h $(EXAMPLES)/implementation.o
	$(call build_example,$(EXAMPLE_LIBS))
