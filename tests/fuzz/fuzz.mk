CHECKS += fuzz
FUZZ_PACKAGES := clang libclang-rt-dev
CI_PACKAGES += $(FUZZ_PACKAGES)

FUZZERS := $(patsubst tests/fuzz/%.c,%,$(wildcard tests/fuzz/*.c))
# For a longer search: make fuzz FUZZ_OPTIONS=-max_total_time=600
FUZZ_OPTIONS = -seed=1 -runs=$(FUZZ_RUNS)
FUZZ_RUNS := 5000
fuzz/duration fuzz/url: FUZZ_RUNS := 50000

tidy/tests/fuzz/%: LINT_FLAGS := -D_GNU_SOURCE

.PHONY: fuzz fuzz-packages
.SECONDARY: $(FUZZERS:%=build/fuzz/%)

fuzz: $(FUZZERS:%=fuzz/%) ## Run each text parser's libFuzzer target briefly

fuzz-packages: tool-packages
	@scripts/need $(FUZZ_PACKAGES)

build/fuzz/policy_file: tools/policy_file.c tools/settings_file.c tools/command.c $(wildcard tools/*.h)
build/fuzz/policy_file: FUZZ_LIBS := -linih -ljansson
build/fuzz/url: tools/library.c $(wildcard adapters/*.h)
build/fuzz/url: FUZZ_LIBS = $(TOOL_LIBS)

build/fuzz/%: tests/fuzz/%.c tests/fuzz/require.h $(HEADERS) | fuzz-packages
	@mkdir -p $(@D)
	clang $(SANITIZE) -fsanitize=fuzzer -Wall -Wextra -Werror -D_GNU_SOURCE $(INCLUDES) \
	    $(filter %.c,$^) -o $@ $(FUZZ_LIBS)

fuzz/%: build/fuzz/%
	@rm -rf $<.corpus && mkdir $<.corpus
	$< $(FUZZ_OPTIONS) -max_len=1024 -timeout=60 -dict=tests/fuzz/words.dict -artifact_prefix=$<- \
	    $<.corpus $(wildcard tests/fuzz/seeds/$*) >$<.log 2>&1 || { tail -n 60 $<.log; exit 1; }
	@tail -n 1 $<.log
