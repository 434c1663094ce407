TESTS += test-reports
CI_PACKAGES += libcriterion-dev locales

REPORT_TESTS := $(wildcard tests/tools/*_test.c)
TEST_LOCALE := build/tests/tools/locales/tr_TR.ISO-8859-9

.PHONY: test-reports report-test-packages

report-test-packages:
	@scripts/need $(CORE_PACKAGES) libcriterion-dev locales

$(TEST_LOCALE): | report-test-packages
	@mkdir -p $(@D)
	localedef -i tr_TR -f ISO-8859-9 $@

build/tests/tools/plain: REPORT_FLAGS = $(CFLAGS)
build/tests/tools/sanitized: REPORT_FLAGS = $(SANITIZE)
build/tests/tools/plain build/tests/tools/sanitized: $(REPORT_TESTS) $(HEADERS) | report-test-packages
	@mkdir -p $(@D)
	$(CC) $(REPORT_FLAGS) -Wall -Wextra -Werror -I. $(REPORT_TESTS) -o $@ -lcriterion $(CORE_LIBS)

test-reports: build/tests/tools/plain build/tests/tools/sanitized $(TEST_LOCALE) ## Test the policy's text form, sizing, advice and Prometheus output
	LOCPATH=$(dir $(TEST_LOCALE)) timeout 300 build/tests/tools/plain -j1
	LOCPATH=$(dir $(TEST_LOCALE)) ASAN_OPTIONS=abort_on_error=1 timeout 300 build/tests/tools/sanitized -j1
