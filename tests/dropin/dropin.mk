CHECKS += test-dropin test-samples
DROPIN_PACKAGES := g++ clang llvm cmake git man-db universal-ctags libpq-dev libhiredis-dev \
    libmariadb-dev libsqlite3-dev libssl-dev liburiparser-dev
CI_PACKAGES += $(DROPIN_PACKAGES)

DROPIN_CHECKS := $(addprefix dropin/,compilers programs packages names)
$(DROPIN_CHECKS) test-samples: export WARNINGS := $(WARNINGS)
dropin/programs: export JEMALLOC := $(JEMALLOC)

.PHONY: test-dropin test-samples dropin-packages $(DROPIN_CHECKS)

dropin-packages:
	@scripts/need $(CORE_PACKAGES) $(DROPIN_PACKAGES)

test-dropin: ## Test compilers, dialects, linking, unloading and packaging, outside the checkout
	@$(MAKE) -k -j$$(nproc) $(DROPIN_CHECKS)

dropin/packages: dist
dropin/packages: DROPIN_ARGUMENTS = $(TARBALL) $(VERSION)
$(DROPIN_CHECKS): dropin/%: $(HEADERS) | dropin-packages
	tests/dropin/$* $(DROPIN_ARGUMENTS)

# A sample may use any library that the examples do.
test-samples: $(HEADERS) | packages ## Compile every code sample in the docs, and run the README's
	tests/dropin/samples README.md $(filter-out README.md,$(call tracked,'*.md'))
