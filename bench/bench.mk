BENCH := build/bench
BENCH_PACKAGES := libpq-dev libaprutil1-dev libzdb-dev libjansson-dev libpopt-dev jq
PEER_PACKAGES := default-jdk-headless libhikaricp-java libjavassist-java golang-go \
    golang-github-jackc-puddle-dev
BENCH_FLAGS = -D_GNU_SOURCE $(patsubst -I%,-isystem %,$(shell pkg-config --cflags-only-I apr-1 zdb))
BENCH_SOURCES := $(filter-out bench/memory.c,$(wildcard bench/*.c bench/pools/*.c))
BENCH_PROGRAMS := $(BENCH)/bench $(BENCH)/memory

CHECKS += bench-smoke
CI_PACKAGES += $(BENCH_PACKAGES) postgresql

.PHONY: bench bench-peers bench-docs bench-smoke bench-packages peer-packages chart-packages

# $(call run_bench,FOLDER,FLAGS). A run that measures nothing leaves the last results alone.
define run_bench
@mkdir -p $(1) && rm -f $(1)/new.json
@scripts/with-server postgres -- $(BENCH)/bench --json $(1)/new.json $(2) $(ARGS)
@[ ! -s $(1)/new.json ] || { mv $(1)/new.json $(1)/results.json && \
    bench/charts $(1)/results.json $(1)/ && echo "The JSON and the charts are in $(1)/"; }
endef

bench: $(BENCH_PROGRAMS) | chart-packages ## Measure cpool beside other C pools (ARGS=--help lists options)
	$(call run_bench,$(BENCH)/results)

bench-peers: $(BENCH_PROGRAMS) $(BENCH)/java-peer $(BENCH)/go-peer | chart-packages ## The same with HikariCP, puddle and Go's database/sql
	$(call run_bench,$(BENCH)/peer-results,--peers)

bench-docs: RESULTS ?= $(BENCH)/peer-results/results.json
bench-docs: $(BENCH)/bench | chart-packages ## Put the last bench-peers run, or RESULTS=FILE, into docs/performance.md
	bench/update-docs $(BENCH)/bench $(RESULTS)

bench-smoke: $(BENCH_PROGRAMS)
	scripts/with-server postgres -- bench/smoke $(BENCH)

bench-packages:
	@scripts/need $(CORE_PACKAGES) $(BENCH_PACKAGES)

peer-packages:
	@scripts/need $(PEER_PACKAGES)

chart-packages:
	@scripts/need gnuplot-nox

tidy/bench/% types/bench/%: LINT_FLAGS = $(BENCH_FLAGS)

$(BENCH)/objects/%.o: bench/%.c | bench-packages
	@mkdir -p $(@D)
	@echo "$(CC) $(CFLAGS) -c $<"
	@$(CC) $(CFLAGS) $(INCLUDES) $(BENCH_FLAGS) -MMD -MP -c $< -o $@

-include $(wildcard $(BENCH)/objects/*.d $(BENCH)/objects/pools/*.d)

$(BENCH)/bench: $(BENCH_SOURCES:bench/%.c=$(BENCH)/objects/%.o)
	@$(CC) $(CFLAGS) $^ -o $@ $(JEMALLOC) -lpq -laprutil-1 -lapr-1 -lzdb -ljansson -lpopt $(CORE_LIBS)

$(BENCH)/memory: $(BENCH)/objects/memory.o $(BENCH)/objects/implementation.o
	@$(CC) $(CFLAGS) $^ -o $@ $(JEMALLOC) -lpq -ljansson $(CORE_LIBS)

$(BENCH)/java-peer: bench/peers/java-peer bench/peers/HikariPeer.java | peer-packages
	javac -Xlint:all,-path -cp /usr/share/java/HikariCP.jar:/usr/share/java/javassist.jar \
	    -d $(BENCH)/classes bench/peers/HikariPeer.java
	cp $< $@

$(BENCH)/go-peer: bench/peers/peer.go | peer-packages
	GO111MODULE=off GOPATH=/usr/share/gocode GOCACHE="$$PWD/$(BENCH)/go-cache" go build -o $@ $<
