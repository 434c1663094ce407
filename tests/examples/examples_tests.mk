CHECKS += test-demo
CI_PACKAGES += postgresql

.PHONY: test-demo

test-demo: $(EXAMPLES)/demo
	+timeout 300 scripts/with-server postgres -- tests/examples/demo
