CHECKS += test-explore
CI_PACKAGES += clang binutils

# `make mutants` points these at a faulty copy.
EXPLORE_SOURCE := src
EXPLORE_BUILD := build/explore
EXPLORE_WARNINGS := -Wall -Wextra -Wno-missing-field-initializers -Werror

EXPLORER := $(EXPLORE_BUILD)/explore
EXPLORE_FLAGS := -O2 -gdwarf-4 -fno-pie $(EXPLORE_WARNINGS)
EXPLORE_HEADERS := $(wildcard tests/explore/*.h)
EXPLORE_OBJECTS := $(patsubst tests/%.c,build/%.o,$(filter-out %/subject.c,$(wildcard tests/explore/*.c)))

.PHONY: explore test-explore explore-packages

explore-packages:
	@scripts/need $(CORE_PACKAGES) clang binutils

$(EXPLORE_OBJECTS): build/%.o: tests/%.c $(EXPLORE_HEADERS) $(wildcard src/*.h) | explore-packages
	@mkdir -p $(@D)
	clang $(EXPLORE_FLAGS) -Isrc -c $< -o $@

# The compiler's instrumentation sends each access, and each thread-local, to the simulated machine.
$(EXPLORE_BUILD)/subject.o: tests/explore/subject.c $(EXPLORE_HEADERS) $(wildcard $(EXPLORE_SOURCE)/*.h) | explore-packages
	@mkdir -p $(@D)
	clang $(EXPLORE_FLAGS) -O1 -I$(EXPLORE_SOURCE) -femulated-tls -fsanitize=thread \
	    -fno-sanitize-thread-func-entry-exit -c $< -o $@
	objcopy --redefine-sym memset=__tsan_memset --redefine-sym memcpy=__tsan_memcpy $@

$(EXPLORER): $(EXPLORE_BUILD)/subject.o $(EXPLORE_OBJECTS)
	clang -no-pie $^ -o $@ -lck

test-explore: $(EXPLORER) ## Explore interleavings and faults on a simulated machine, for half a minute
	$(EXPLORER) search all 1
	$(EXPLORER) sample all 0 1000
	$(EXPLORER) sample random 0 100000

# In parts, which can run side by side and survive an interruption.
EXPLORE_PARTS := 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19
EXPLORE_RESULTS := $(EXPLORE_PARTS:%=$(EXPLORE_BUILD)/part-%.txt)

$(EXPLORE_BUILD)/part-%.txt: $(EXPLORER)
	{ $< search all 2 $* $(words $(EXPLORE_PARTS)) && \
	  $< sample all $$(($* * 500)) 500 && \
	  $< sample random $$(($* * 100000)) 100000; } >$@

explore: $(EXPLORE_RESULTS) ## Explore over 10 million schedules; use -j
	@awk '{ total += $$1 } END { print total, "schedules passed"; exit total < 10000000 }' $^
