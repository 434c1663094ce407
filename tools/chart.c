/* gnuplot gets a script of numbers on its standard input and answers on its standard output, so no
 * text of the user's, the file's name included, reaches it or a shell. */
#include "chart.h"

#include "sweep_report.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *terminal_for(const char *path) {
    if (!path)
        return "dumb size 79,24 nofeed";
    const char *type = strrchr(path, '.');
    if (type && !strcasecmp(type, ".svg"))
        return "svg size 760,420 font 'sans-serif,13' background 'white'";
    return type && !strcasecmp(type, ".png") ? "pngcairo size 1140,630 font ',14'" : NULL;
}

static cpool_status run_gnuplot(FILE *script, FILE *picture, cpool_error *error) {
    if (!script || !picture || fflush(script) || lseek(fileno(script), 0, SEEK_SET))
        return cpool_fail(error, CPOOL_SYSTEM, "no temporary file: %s", strerror(errno));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fileno(script), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, fileno(picture), STDOUT_FILENO);
    pid_t child;
    char *arguments[] = {"gnuplot", "--default-settings", NULL};
    int status = 0, failure = posix_spawnp(&child, *arguments, &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (failure)
        return cpool_fail(error, CPOOL_SYSTEM, "cannot run gnuplot (Debian's gnuplot-nox): %s",
                          strerror(failure));
    if (waitpid(child, &status, 0) < 0 || status)
        return cpool_fail(error, CPOOL_SYSTEM, "gnuplot failed");
    return CPOOL_OK;
}

static void write_script(FILE *script, const char *path, const json_t *results, uint32_t knee) {
    fprintf(script, "set terminal %s\n$sweep << END\n", terminal_for(path));
    size_t count = json_array_size(results);
    double most = 1, slowest = 0.001, first = 0, last = 0;
    for (size_t i = 0; i < count; i++) {
        const json_t *result = json_array_get(results, i);
        double rate = result_figure(result, NULL, "throughput"),
               tail = result_figure(result, "total_ms", "p99");
        last = result_figure(result, NULL, "size");
        first = i ? first : last;
        most = rate > most ? rate : most;
        slowest = tail > slowest ? tail : slowest;
        fprintf(script, "%g %g %g\n", last, rate, tail);
    }
    fprintf(script,
            "END\nset logscale x 2\nset xrange [%g:%g]\nset yrange [0:%g]\nset y2range [0:%g]\n"
            "set xlabel 'pool size'\nset xtics nomirror\nset ytics nomirror\nset y2tics\n"
            "set key below width 2\n",
            first / 1.2, last * 1.2, most * 1.1, slowest * 1.1);
    if (path)
        fputs("set grid ytics\nset ylabel 'requests a second'\nset y2label 'ms'\n", script);
    if (path && knee)
        fprintf(script,
                "set arrow from %u, graph 0 to %u, graph 1 nohead dashtype 2\n"
                "set label 'knee' at %u, graph 0.1 offset 1,0\n",
                knee, knee, knee);
    fputs("plot $sweep using 1:2:xtic(1) with linespoints linewidth 2 pointtype 7"
          " linecolor '#0072b2' title 'requests a second',"
          " $sweep using 1:3 axes x1y2 with linespoints linewidth 2 pointtype 5"
          " linecolor '#d55e00' title 'total p99, ms (right)'\n",
          script);
}

static cpool_status copy_picture(FILE *picture, const char *path, cpool_error *error) {
    FILE *out = path ? fopen(path, "we") : stdout;
    bool written = out;
    char block[4096];
    rewind(picture);
    for (size_t size; written && (size = fread(block, 1, sizeof block, picture));)
        written = fwrite(block, 1, size, out) == size;
    if (!path)
        putchar('\n');
    if ((out && path && fclose(out)) || !written)
        return cpool_fail(error, CPOOL_SYSTEM, "cannot write it: %s", strerror(errno));
    return CPOOL_OK;
}

/* With no results, only tries gnuplot and its terminal. */
cpool_status chart_draw(const char *path, const json_t *results, uint32_t knee,
                        cpool_error *error) {
    FILE *script = tmpfile(), *picture = tmpfile();
    if (script && results)
        write_script(script, path, results, knee);
    else if (script)
        fprintf(script, "set terminal %s\n", terminal_for(path));
    cpool_status status = run_gnuplot(script, picture, error);
    if (!status && results)
        status = copy_picture(picture, path, error);
    if (script)
        fclose(script);
    if (picture)
        fclose(picture);
    return status;
}

cpool_status chart_check(const char *path, cpool_error *error) {
    if (!terminal_for(path))
        return cpool_fail(error, CPOOL_INVALID, "its name must end in .svg or .png");
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);
    if (access(access(path, F_OK) ? dirname(folder) : path, W_OK))
        return cpool_fail(error, CPOOL_INVALID, "cannot write it: %s", strerror(errno));
    return chart_draw(path, NULL, 0, error);
}
