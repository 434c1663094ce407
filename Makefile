# Each folder's *.mk adds its own targets. A comment after `##` shows in `make help`.
.DEFAULT_GOAL := help
.DELETE_ON_ERROR:
MAKEFLAGS += --no-print-directory

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
# Expanded late, once the packages are there.
INCLUDES = -I. -Iadapters $(patsubst -I%,-isystem %,$(shell pkg-config --cflags-only-I libpq 2>/dev/null))
CORE_LIBS := -lck -pthread
# Nothing names a jemalloc symbol, so a linker that drops unused libraries must be told to keep it.
JEMALLOC := -Wl,--push-state,--no-as-needed -ljemalloc -Wl,--pop-state
CORE_PACKAGES := gcc libc6-dev pkg-config libck-dev libjemalloc-dev
# A source file of every Criterion program.
FORK_GUARD := tests/support/fork_guard.c
HEADERS := cpool.h cpool_policy.h

# The fragments append to these.
TESTS :=       # targets of `make test`
CHECKS :=      # further targets of `make ci`
CI_PACKAGES := # all that those targets, and linting their sources, need

include $(wildcard */*.mk tests/*/*.mk)

.PHONY: help headers test ci packages clean

help: ## List these targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | sed 's/:.*## /\t/' | sort | expand -t 20

headers: $(HEADERS) ## Generate cpool.h and cpool_policy.h from src/

$(HEADERS): %: $(wildcard src/*.h) scripts/amalgamate
	scripts/amalgamate src/$@ >$@

test: ## Run the tests, plain and under ASan and UBSan
	@set -e; for target in $(TESTS); do $(MAKE) $$target; done

ci: ## Run the slower checks that CI adds to the tests and linters
	@set -e; for target in $(CHECKS); do $(MAKE) $$target; done

packages: ## Install everything that CI needs
	@scripts/need $(sort $(CORE_PACKAGES) $(CI_PACKAGES))

clean: ## Remove build/
	rm -rf build
