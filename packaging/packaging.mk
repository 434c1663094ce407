PREFIX ?= /usr/local
VERSION := $(shell awk '/^.define CPOOL_VERSION_(MAJOR|MINOR|PATCH) / { printf "%s%s", dot, $$3; dot = "." }' src/version.h)
TARBALL := build/cpool-$(VERSION).tar.gz

# The installed files find each other by relative paths, so the tree may be staged or moved.
# Recipes read its root from the environment, where no character of a path is special.
install install-headers uninstall: export CPOOL_ROOT = $(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))
INSTALLED_HEADERS = $(HEADERS) $(wildcard adapters/*.h)
# $(call install_template,NAME,FOLDER) writes nothing here, where sudo would leave it to root.
install_template = sed s/@PROJECT_VERSION@/$(VERSION)/ packaging/$(1).in | \
    install -D -m 644 /dev/stdin "$$CPOOL_ROOT/$(2)/$(1)"

.PHONY: install install-headers uninstall dist

install: install-headers build/cpool ## Install the headers, the cpool command and its manual under DESTDIR and PREFIX
	install -D -m 755 -t "$$CPOOL_ROOT/bin" build/cpool
	install -D -m 644 -t "$$CPOOL_ROOT/share/man/man1" tools/cpool.1

install-headers: ## Install only the headers, cpool.pc and the CMake package; compiles nothing
	@echo "Installing cpool $(VERSION) under $$CPOOL_ROOT"
	install -D -m 644 -t "$$CPOOL_ROOT/include" $(INSTALLED_HEADERS)
	install -D -m 644 -t "$$CPOOL_ROOT/share/cmake/cpool" $(wildcard packaging/*.cmake)
	$(call install_template,cpool-config-version.cmake,share/cmake/cpool)
	$(call install_template,cpool.pc,share/pkgconfig)

uninstall: ## Remove what `make install` put under DESTDIR and PREFIX
	rm -f $(addprefix "$$CPOOL_ROOT"/,bin/cpool share/man/man1/cpool.1 share/pkgconfig/cpool.pc \
	    $(addprefix include/,$(notdir $(INSTALLED_HEADERS))))
	rm -rf "$$CPOOL_ROOT/share/cmake/cpool"

# The same commit always gives the same bytes.
dist: fresh-headers ## Pack the files that git tracks as build/cpool-VERSION.tar.gz
	@test -e .git || { echo "cpool: make dist needs a git checkout" >&2; exit 1; }
	@mkdir -p build
	git ls-files -z >build/dist-files
	tar --create --gzip --file $(TARBALL) --transform 's,^,cpool-$(VERSION)/,S' \
	    --owner 0 --group 0 --numeric-owner --mode u+w,go=u-w \
	    --mtime "@$$(git log -1 --format=%ct)" --null --files-from build/dist-files
