TESTS += test-reports test-tools
CHECKS += check-operations
TOOL_TEST_PACKAGES := libcriterion-dev locales jq postgresql-client
CI_PACKAGES += $(TOOL_TEST_PACKAGES) prometheus mandoc postgresql redis-server mariadb-server

REPORT_TESTS := $(wildcard tests/tools/*_test.c) tests/tools/library.c $(FORK_GUARD) \
    tools/command.c tools/latency.c tools/sweep_report.c
TEST_LOCALE := build/tests/tools/locales/tr_TR.ISO-8859-9
IN_TEST_LOCALES := LOCPATH=$(dir $(TEST_LOCALE)) timeout 300
METRICS_PAGE := build/tests/tools/metrics.txt

.PHONY: test-reports test-tools check-operations tool-test-packages

tool-test-packages: tool-packages
	@scripts/need $(TOOL_TEST_PACKAGES)

$(TEST_LOCALE): | tool-test-packages
	@mkdir -p $(@D)
	localedef -i tr_TR -f ISO-8859-9 $@

build/tests/tools/plain: REPORT_FLAGS = $(CFLAGS)
build/tests/tools/sanitized: REPORT_FLAGS = $(SANITIZE)
build/tests/tools/plain build/tests/tools/sanitized: $(REPORT_TESTS) $(TOOL_HEADERS) \
    tests/tools/plain_pool.h | tool-test-packages
	@mkdir -p $(@D)
	$(CC) $(REPORT_FLAGS) -DCPOOL_DEBUG -Wall -Wextra -Werror -I. $(REPORT_TESTS) \
	    -o $@ -lcriterion -ljansson $(CORE_LIBS)

build/tests/tools/cpool: $(TOOL_SOURCES) $(TOOL_HEADERS) | tool-test-packages
	@mkdir -p $(@D)
	$(CC) $(SANITIZE) -O0 $(TOOL_FLAGS) $(INCLUDES) $(TOOL_SOURCES) -o $@ $(TOOL_LIBS)

test-reports: build/tests/tools/plain build/tests/tools/sanitized $(TEST_LOCALE) ## Test the policy's text form, sizing, advice and metrics
	$(IN_TEST_LOCALES) build/tests/tools/plain -j1
	ASAN_OPTIONS=abort_on_error=1 $(IN_TEST_LOCALES) build/tests/tools/sanitized -j1

test-tools: build/cpool build/tests/tools/cpool ## Test the cpool command, against real servers too
	tests/tools/size.sh build/cpool
	tests/tools/policy_files.sh build/tests/tools/cpool
	timeout 600 scripts/with-server postgres redis mariadb -- tests/tools/servers.sh build/tests/tools/cpool

check-operations: build/tests/tools/plain ## Check the metrics and alerts with promtool, and the man page
	@scripts/need prometheus mandoc
	rm -f $(METRICS_PAGE)
	CPOOL_METRICS_PAGE=$(METRICS_PAGE) timeout 300 $< -j1 --filter 'prometheus/any_name*'
	promtool check metrics <$(METRICS_PAGE)
	promtool check rules tools/alerts.yml
	promtool test rules tests/tools/alerts_test.yml
	for metric in $$(grep -oE 'cpool_[a-z_]+' tools/alerts.yml); do grep -q "^$$metric[{_]" $(METRICS_PAGE) || \
	    { echo "tools/alerts.yml uses $$metric, which cpool does not write" >&2; exit 1; }; done
	mandoc -Tlint -Wwarning tools/cpool.1
