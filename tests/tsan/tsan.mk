CHECKS += test-tsan
TSAN_PACKAGES := clang libclang-rt-dev
CI_PACKAGES += $(TSAN_PACKAGES)

TSAN_SECONDS := 8
TSAN_FLAGS := -O1 -g -fsanitize=thread -Wall -Wextra -Werror -I.
# Older runtimes cannot start where addresses are very random. Not every container lets that be cut.
TSAN_RUN = TSAN_OPTIONS=halt_on_error=1 timeout $$(($(TSAN_SECONDS) + 120)) $$(setarch -R true 2>/dev/null && echo setarch -R)

.PHONY: test-tsan tsan-packages
.PRECIOUS: build/tsan/%/implementation.o build/tsan/%/stress build/tsan/%/planted

tsan-packages:
	@scripts/need $(CORE_PACKAGES) $(TSAN_PACKAGES)

build/tsan/%/implementation.o: tests/tsan/implementation.c cpool.h | tsan-packages
	@mkdir -p $(@D)
	$* $(TSAN_FLAGS) -c $< -o $@

build/tsan/%/stress build/tsan/%/planted: build/tsan/%/implementation.o $(wildcard tests/tsan/*.[ch])
	for program in stress planted; do \
	    $* $(TSAN_FLAGS) tests/tsan/$$program.c tests/tsan/toy.c $< -o $(@D)/$$program $(CORE_LIBS) || exit; done

tsan-with-%: build/tsan/%/stress
	$(TSAN_RUN) $< $(TSAN_SECONDS)
	$(TSAN_RUN) $(<D)/planted fixed
	$(TSAN_RUN) $(<D)/planted 2>&1 | grep 'SUMMARY: ThreadSanitizer: data race .* in query'

test-tsan: tsan-with-gcc tsan-with-clang ## Stress real threads under ThreadSanitizer, with GCC and Clang
