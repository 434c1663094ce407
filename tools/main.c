/* The cpool command. It never calls setlocale, so numbers read and print alike everywhere. */
#include "command.h"

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
} commands[] = {{"size", size_command}, {"check", check_command}, {"sweep", sweep_command}};

static error_t run_command(int key, char *name, struct argp_state *state) {
    if (key == ARGP_KEY_NO_ARGS)
        argp_error(state, "give a command: size, check or sweep");
    if (key != ARGP_KEY_ARG)
        return ARGP_ERR_UNKNOWN;
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
        if (!strcmp(name, commands[i].name)) {
            static char title[32];
            snprintf(title, sizeof title, "cpool %s", name);
            char **argv = state->argv + state->next - 1;
            argv[0] = title;
            *(int *)state->input = commands[i].run(state->argc - state->next + 1, argv);
            state->next = state->argc;
            return 0;
        }
    /* The word is not repeated: it may be a URL with a password. */
    argp_error(state, "unknown command; there are size, check and sweep");
    return 0;
}

int main(int argc, char **argv) {
    static const struct argp parser = {
        .parser = run_command,
        .args_doc = "COMMAND [OPTION...]",
        .doc = "Size, check and load-test a connection pool.\v"
               "Commands, each with its own --help and with --json:\n"
               "  size    work out a pool's size from hardware, traffic and limits\n"
               "  check   print a policy as the pool will apply it, against a live server\n"
               "  sweep   load-test a database at several pool sizes and find the knee\n\n"
               "Exit status: 0 success, 1 failure, 2 bad usage, 130 interrupted."};
    int status = EXIT_USAGE;
    argp_program_version = "cpool " CPOOL_VERSION;
    argp_err_exit_status = EXIT_USAGE;
    argp_parse(&parser, argc, argv, ARGP_IN_ORDER, NULL, &status);
    return flush_output(status);
}
