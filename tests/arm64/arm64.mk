# Emulation shows that the code builds and behaves on arm64. It keeps the host's memory order, so it
# cannot show a missing barrier.
ARM64_SYSROOT := build/arm64/sysroot
ARM64_CC := aarch64-linux-gnu-gcc --sysroot=$(ARM64_SYSROOT)
ARM64_EMULATOR := build/arm64/qemu/usr/bin/qemu-aarch64-static

.PHONY: test-arm64 arm64-packages

arm64-packages:
	@scripts/need gcc-aarch64-linux-gnu libc6-dev-arm64-cross

# Concurrency Kit's headers differ by architecture: the host's would compile, without the fences.
$(ARM64_SYSROOT)/complete: tests/arm64/unpack | arm64-packages
	$< arm64 $(@D) libc6-dev libck-dev libcriterion-dev libjemalloc-dev
	@touch $@

# In the dynamic build of QEMU 7.2, the plug-in support crashes when a forked child starts a thread.
# The static one is unpacked, since installing it would register it with the machine's kernel.
build/arm64/qemu/complete: tests/arm64/unpack
	$< $$(dpkg --print-architecture) $(@D) qemu-user-static
	@touch $@

build/arm64/execve.o: tests/arm64/execve.c $(ARM64_SYSROOT)/complete
	$(ARM64_CC) $(CFLAGS) $(WARNINGS) -c $< -o $@

test-arm64: build/arm64/execve.o build/arm64/qemu/complete $(HEADERS) ## Run the core's tests on emulated arm64 (needs apt)
	$(ARM64_CC) $(CFLAGS) $(WARNINGS) -std=c11 -pthread -DCPOOL_IMPLEMENTATION -x c -c cpool.h -o /dev/null
	@$(MAKE) test-core-plain CC='$(ARM64_CC)' CORE_TESTS=build/arm64/core LDFLAGS=$< \
	    RUN='env QEMU_LD_PREFIX=$(ARM64_SYSROOT) CPOOL_EMULATOR=$(ARM64_EMULATOR) $(ARM64_EMULATOR)'
