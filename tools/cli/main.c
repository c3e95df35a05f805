/* main.c - picks the subcommand. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "support/numbers.h"
#include "tools/cli/commands.h"

static const struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} COMMANDS[] = {
    {"sim", sim_main, "send simulated events with known peaks, and verify the results"},
    {"watch", watch_main, "show rate, latency, losses and a range image in the terminal"},
    {"ctl", ctl_main, "ask for status, a result or a snapshot, reset the sum, change settings"},
    {"view", view_main, "serve a live image and histograms to a browser"},
    {"record", record_main, "write results and exposures to NeXus files"},
    {"capture", capture_main, "write raw event messages to a file"},
    {"replay", replay_main, "send a capture to the daemon"},
    {"feed", feed_main, "send raw Timepix3 data to the daemon, from a file or live"},
    {"bench", bench_main, "time this machine beside its ceilings; say what load it can carry"},
    {"soak", soak_main, "run a daemon through faults; check its ledger and memory"},
    {"keygen", keygen_main, "make a CURVE key pair"},
};

static void print_help(FILE *stream)
{
    fputs("Usage: pixhist COMMAND [OPTION]...\n"
          "The command-line companion of pixhistd.\n\nCommands:\n",
          stream);
    for (size_t i = 0; i < ARRAY_SIZE(COMMANDS); i++) {
        fprintf(stream, "  %-9s%s\n", COMMANDS[i].name, COMMANDS[i].summary);
    }
    fputs("\n`pixhist COMMAND --help` lists a command's options; `pixhist --version` gives the "
          "version.\n",
          stream);
}

static int dispatch(int argc, char **argv)
{
    const char *name = argv[0];
    for (size_t i = 0; i < ARRAY_SIZE(COMMANDS); i++) {
        if (strcmp(name, COMMANDS[i].name) == 0) {
            return COMMANDS[i].run(argc, argv);
        }
    }
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0) {
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(name, "--version") == 0) {
        puts("pixhist " PIXHIST_VERSION);
        return EXIT_SUCCESS;
    }
    log_error("unknown command '%s'; `pixhist --help` lists them", name);
    return EX_USAGE;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return EX_USAGE;
    }
    const int status = dispatch(argc - 1, argv + 1);
    if (fflush(stdout)) {
        log_error("cannot write the output: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    return status;
}
