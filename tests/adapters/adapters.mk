ADAPTER_PACKAGES := $(CORE_PACKAGES) g++ clang libcriterion-dev libpq-dev libsqlite3-dev \
    libhiredis-dev libmariadb-dev libssl-dev liburiparser-dev
TESTS += test-adapters test-adapters-sanitized test-adapter-example
CHECKS += adapter-headers soak-short
CI_PACKAGES += $(ADAPTER_PACKAGES) postgresql pgbouncer redis-server mariadb-server socat openssl procps

# To test another hiredis, give its flags: ADAPTER_FLAGS='-isystem DIR/include -L DIR/lib'. With
# -DCPOOL_REDIS_TLS among them and ADAPTER_EXTRA_LIBS=-lhiredis_ssl, rediss:// is tested too.
ADAPTER_LIBS = $(ADAPTER_EXTRA_LIBS) -lpq -lsqlite3 -lhiredis -lmariadb -lssl -lcrypto -luriparser $(CORE_LIBS)
ADAPTER_SERVERS := scripts/with-server tls tcp postgres pgbouncer redis mariadb --
ADAPTER_BASE := implementation drivers relay
ADAPTER_SUITE := $(ADAPTER_BASE) fixture conformance postgres sqlite redis mariadb streams
SOAK_SECONDS ?= 120
SOAK_SEED ?= $(shell date +%s)

.PHONY: adapter-packages test-adapters test-adapters-sanitized test-adapter-example \
    adapter-headers adapter-costs soak soak-short

adapter-packages:
	@scripts/need $(ADAPTER_PACKAGES)

build/adapters/plain/%: ADAPTER_MODE = $(CFLAGS)
build/adapters/sanitized/%: ADAPTER_MODE = $(SANITIZE) -DCPOOL_DEBUG

define adapter_build
build/adapters/$(1)/%.o: tests/adapters/%.c | adapter-packages
	@mkdir -p $$(@D)
	$$(CC) $$(ADAPTER_MODE) -Wall -Wextra -Werror -Wno-missing-field-initializers -pthread -MMD -MP $$(ADAPTER_FLAGS) $$(INCLUDES) -c $$< -o $$@

build/adapters/$(1)/suite: $(ADAPTER_SUITE:%=build/adapters/$(1)/%.o) $(FORK_GUARD)
	$$(CC) $$(ADAPTER_MODE) $$(ADAPTER_FLAGS) $$^ -o $$@ -lcriterion $$(ADAPTER_LIBS)

build/adapters/$(1)/soak build/adapters/$(1)/costs: %: %.o $(ADAPTER_BASE:%=build/adapters/$(1)/%.o)
	$$(CC) $$(ADAPTER_MODE) $$(ADAPTER_FLAGS) $$^ -o $$@ $$(ADAPTER_LIBS)
endef
$(foreach mode,plain sanitized,$(eval $(call adapter_build,$(mode))))
-include $(wildcard build/adapters/*/*.d)

# One test at a time: they restart the servers. Without abort_on_error, Criterion passes a leak.
test-adapters: build/adapters/plain/suite ## Test the adapters against real servers (FILTER='redis/*')
test-adapters-sanitized: build/adapters/sanitized/suite
test-adapters test-adapters-sanitized:
	ASAN_OPTIONS=abort_on_error=1 $(ADAPTER_SERVERS) timeout 600 $< -j1 $(if $(FILTER),--filter '$(FILTER)')

build/adapters/example: docs/writing-an-adapter.md $(HEADERS) | adapter-packages
	@mkdir -p $(@D)
	sed -n '/^```c$$/,/^```$$/{/^```/!p}' $< | $(CC) $(WARNINGS) -I. -x c - -o $@ $(CORE_LIBS)

test-adapter-example: build/adapters/example
	scripts/with-server tcp -- sh -c 'timeout 60 $< $$CPOOL_TCP_PORT' | grep -x '3 loans on 1 connection'

adapter-headers: | adapter-packages
	tests/adapters/check-headers build/adapters/headers $(WARNINGS) $(INCLUDES)

soak-short: build/adapters/sanitized/soak
	$(ADAPTER_SERVERS) timeout 300 $< 0 1 postgres redis mariadb tls

soak: build/adapters/plain/soak ## Write through each adapter while servers and networks fail (SOAK_SECONDS=120 each)
	$(ADAPTER_SERVERS) $< $(SOAK_SECONDS) $(SOAK_SEED) postgres postgres_tls redis mariadb mariadb_tls tcp tls

adapter-costs: build/adapters/plain/costs ## Time each adapter's release and acquire
	@$(ADAPTER_SERVERS) $<
