/* Criterion runs each test by executing the test program again, which the kernel can do only where
 * the emulator is registered with binfmt_misc. Linked into that program, this puts the emulator in
 * front, so that the machine needs no such set-up. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int execve(const char *path, char *const arguments[], char *const environment[]) {
    size_t count = 0;
    while (arguments[count])
        count++;
    const char *command[count + 4];
    command[0] = getenv("CPOOL_EMULATOR");
    command[1] = "-0";
    command[2] = arguments[0];
    command[3] = path;
    memcpy(command + 4, arguments + 1, count * sizeof *arguments);
    return (int)syscall(SYS_execve, command[0], command, environment);
}
