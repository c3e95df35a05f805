/* main.c - pixhistd's command line and exit statuses. */
#include <errno.h>
#include <getopt.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sysexits.h>
#include <unistd.h>

#include "daemon/control/main_loop.h"
#include "daemon/control/signals.h"
#include "daemon/control/systemd.h"
#include "support/log.h"
#include "support/numbers.h"

static const char USAGE[] =
    "Usage: pixhistd [-c FILE] [-s KEY=VALUE]... [--check] [--print-config]\n"
    "Turns a pixel detector's events into histograms and peaks, and publishes them.\n"
    "\n"
    "  -c, --config FILE     read the settings from FILE; without one, use the defaults\n"
    "  -s, --set KEY=VALUE   override a setting, as in -s detector.bins=4096\n"
    "      --check           check the settings and the files they name, then exit\n"
    "      --print-config    print every setting with its meaning, as a file, then exit\n"
    "  -h, --help            print this help\n"
    "  -V, --version         print the version\n"
    "\n"
    "SIGHUP rereads the live settings. SIGTERM publishes the open frames and exits.\n"
    "Exit status: 0; 1 for a failure; 64 for bad usage; 78 for a bad configuration.\n";

enum {
    LOG_LIMIT_MS = 500,
};

enum action {
    ACTION_RUN,
    ACTION_CHECK,
    ACTION_PRINT,
    ACTION_HELP = 'h',
    ACTION_VERSION = 'V',
    ACTION_MISUSE = '?',
};

static enum action read_arguments(int argc, char **argv, const char **path, const char **overrides)
{
    static const struct option OPTIONS[] = {
        {"config", required_argument, NULL, 'c'},
        {"set", required_argument, NULL, 's'},
        {"check", no_argument, NULL, ACTION_CHECK},
        {"print-config", no_argument, NULL, ACTION_PRINT},
        {"help", no_argument, NULL, ACTION_HELP},
        {"version", no_argument, NULL, ACTION_VERSION},
        {0},
    };
    int action = ACTION_RUN;
    for (int option; (option = getopt_long(argc, argv, "c:s:hV", OPTIONS, NULL)) != -1;) {
        if (option == 'c' && *path) {
            log_error("give -c once; one file can @include another");
            return ACTION_MISUSE;
        }
        if (option == 'c') {
            *path = optarg;
        } else if (option == 's') {
            *overrides++ = optarg;
        } else if (option == ACTION_CHECK || option == ACTION_PRINT) {
            action = MAX(action, option);
        } else {
            return option;
        }
    }
    if (optind < argc) {
        log_error("unexpected argument '%s'; a configuration file goes after -c", argv[optind]);
        return ACTION_MISUSE;
    }
    return action;
}

static void prepare_process(void)
{
    /* ZeroMQ allocates each message anew. Left alone, glibc maps and unmaps the large ones, and
     * every page of them faults. */
    mallopt(M_MMAP_THRESHOLD, 32 * MIB);
    mallopt(M_TRIM_THRESHOLD, 128 * MIB);

    /* Raise the limit on open files, since each pixel may have a connection of its own. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

static int fail(int result, const struct error *error)
{
    log_error("%s", error->text);
    return result == -EINVAL ? EX_CONFIG : EXIT_FAILURE;
}

static int run(struct configuration *configuration)
{
    struct error error;
    struct main_loop *loop = NULL;
    prepare_process();
    int result = signals_start(&error);
    if (result) {
        return fail(result, &error);
    }
    result = log_start(&error); /* Its thread must inherit the blocked signals. */
    if (result) {
        return fail(result, &error);
    }
    result = configuration_load(configuration, &error);
    if (result) {
        return fail(result, &error);
    }
    result = main_loop_create(&loop, configuration, &error);
    if (result) {
        return fail(result, &error);
    }
    if (main_loop_run(loop, &error)) {
        log_error("%s", error.text);
        log_flush(LOG_LIMIT_MS);
        _exit(EXIT_FAILURE); /* Exit handlers could hang on a failed GPU. */
    }
    main_loop_destroy(loop);
    return EXIT_SUCCESS;
}

static int inspect(struct configuration *configuration, enum action action)
{
    struct error error;
    const int result = configuration_load(configuration, &error);
    if (result) {
        return fail(result, &error);
    }
    if (action == ACTION_PRINT) {
        settings_print(configuration->settings, stdout);
    } else {
        printf("%s: ok\n", configuration->path ? configuration->path : "configuration");
    }
    if (fflush(stdout) || ferror(stdout)) {
        return fail(error_set(&error, EIO, "cannot write to standard output"), &error);
    }
    return EXIT_SUCCESS;
}

static int act(struct configuration *configuration, enum action action)
{
    switch (action) {
    case ACTION_RUN:
        return run(configuration);
    case ACTION_CHECK:
    case ACTION_PRINT:
        return inspect(configuration, action);
    case ACTION_HELP:
        fputs(USAGE, stdout);
        return EXIT_SUCCESS;
    case ACTION_VERSION:
        puts("pixhistd " PIXHIST_VERSION);
        return EXIT_SUCCESS;
    default:
        fputs("Try 'pixhistd --help'.\n", stderr);
        return EX_USAGE;
    }
}

int main(int argc, char **argv)
{
    systemd_route_log();
    const char **overrides = (const char **)calloc((size_t)argc + 1, sizeof(*overrides));
    if (!overrides) {
        return EXIT_FAILURE;
    }
    struct configuration configuration = {.overrides = overrides};
    const enum action action = read_arguments(argc, argv, &configuration.path, overrides);
    const int status = act(&configuration, action);
    configuration_clear(&configuration);
    free((void *)overrides);
    log_flush(LOG_LIMIT_MS);
    return status;
}
