TESTS += test-examples
CHECKS += test-demo
EXAMPLE_TEST_PACKAGES := libcriterion-dev curl postgresql
CI_PACKAGES += $(EXAMPLE_TEST_PACKAGES)

.PHONY: test-examples test-demo example-test-packages

test-examples: $(addprefix $(CHECKED_EXAMPLES)/,$(LOOP_EXAMPLES) nonblocking_test) ## Test the event-loop examples against PostgreSQL, under ASan and UBSan
	timeout 300 scripts/with-server postgres -- tests/examples/loops $(CHECKED_EXAMPLES)

test-demo: $(EXAMPLES)/demo
	+timeout 300 scripts/with-server postgres -- tests/examples/demo

example-test-packages:
	@scripts/need $(EXAMPLE_TEST_PACKAGES)

$(CHECKED_EXAMPLES)/nonblocking_test: tests/examples/nonblocking_test.c $(FORK_GUARD) $(CHECKED_EXAMPLES)/implementation.o $(EXAMPLE_HEADERS) | example-test-packages
	$(call build_example,-lcriterion $(EXAMPLE_LIBS))
