LINT_PACKAGES := git clang clang-format clang-tidy shellcheck
CI_PACKAGES += $(LINT_PACKAGES)

tracked = $(wildcard $(shell git ls-files --cached --others --exclude-standard $(1) 2>/dev/null))
FORMATTED = $(filter-out $(HEADERS),$(call tracked,'*.c' '*.h' '*.cpp'))
C_FILES = $(call tracked,'*.c')
SCRIPTS = $(shell grep -lsIE '^.!.*\b(ba)?sh$$' $(call tracked,))
# A folder whose files need more flags sets LINT_FLAGS for `tidy/FOLDER/%` and `types/FOLDER/%`.
LINT_FLAGS :=

.PHONY: lint format fresh-headers

lint: packages fresh-headers ## Check formatting, clang-tidy, strict warnings and scripts
	clang-format --dry-run -Werror $(FORMATTED)
	shellcheck -x $(SCRIPTS)
	@$(MAKE) -k -j$$(nproc) types/src/cpool.h types/src/cpool_policy.h tidy/src/cpool.h \
	    $(addprefix types/,$(filter-out tests/%,$(C_FILES))) $(addprefix tidy/,$(C_FILES))

format: ## Format the sources and regenerate the headers
	clang-format -i $(FORMATTED)
	@$(MAKE) headers

fresh-headers:
	@for header in $(HEADERS); do scripts/amalgamate src/$$header | cmp -s - $$header || \
	    { echo "$$header is stale: run make headers" >&2; exit 1; }; done

tidy/src/% types/src/%: LINT_FLAGS := -x c -DCPOOL_IMPLEMENTATION

tidy/%:
	@echo "clang-tidy $*"
	@output=$$(clang-tidy --quiet $* -- $(INCLUDES) $(LINT_FLAGS) 2>&1) || { echo "$$output"; exit 1; }

types/%:
	@for compiler in gcc clang; do echo '#include "$*"' | $$compiler -x c -fsyntax-only $(WARNINGS) \
	    -Wstrict-prototypes -Wmissing-prototypes $(INCLUDES) $(LINT_FLAGS) - || exit 1; done
