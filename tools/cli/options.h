/* options.h - a subcommand's options as one table, which drives parsing, checking and --help.
 * Each entry points at a variable that already holds the default:
 *
 *     uint64_t frames = 100;
 *     const struct option_spec options[] = {
 *         option_uint("frames", &frames, 1, UINT64_MAX, "stop after this many"),
 *         option_with_letter('f', option_flag("force", &force, "overwrite FILE")),
 *         {0},
 *     };
 *     const struct usage usage = {"record", "FILE", 1, 1, "Writes peaks to FILE.", options};
 *     const int status = options_parse(&usage, argc, argv, &operands);
 *     if (status != OPTIONS_PARSED) {
 *         return status;
 *     } */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define OPTION_UNSET UINT64_MAX /* As a default: the command works one out. */

enum {
    OPTIONS_PARSED = -1, /* No exit status: the command goes on. */
    TEXT_LIST_CAPACITY = 256,
};

/* Starts zeroed. The texts are borrowed, usually from argv. */
struct text_list {
    size_t count;
    const char *text[TEXT_LIST_CAPACITY];
};

enum option_kind {
    OPTION_FLAG,
    OPTION_UINT,
    OPTION_REAL,
    OPTION_TEXT,
    OPTION_TEXTS,
    OPTION_CHOICE,
};

/* Made by the functions below. A table ends with {0}. */
struct option_spec {
    const char *name;
    char letter;
    enum option_kind kind;
    void *value;
    const char *placeholder, *help;
    uint64_t min_uint, max_uint;
    double min_real, max_real;
    const char *const *choices;
};

/* Help adds the default to `help`, unless it is 0, NULL, OPTION_UNSET or below the limits, or the
 * text has its own "(default ...)". Limits are inclusive. */
struct option_spec option_flag(const char *name, bool *value, const char *help);
struct option_spec option_uint(const char *name, uint64_t *value, uint64_t min, uint64_t max,
                               const char *help);
struct option_spec option_real(const char *name, double *value, double min, double max,
                               const char *help);
struct option_spec option_text(const char *name, const char **value, const char *placeholder,
                               const char *help);
/* May be given several times; each is appended. */
struct option_spec option_texts(const char *name, struct text_list *value, const char *placeholder,
                                const char *help);
/* Stores the index into `choices`, which ends with NULL. */
struct option_spec option_choice(const char *name, int *value, const char *const *choices,
                                 const char *help);
struct option_spec option_with_letter(char letter, struct option_spec option);

/* Two entries, which fill in a struct client_keys. */
#define CLIENT_KEY_OPTIONS(keys)                                                                   \
    option_text("server-key", &(keys)->server_key, "KEY",                                          \
                "use CURVE: the daemon's public key, or its file"),                                \
        option_text("key", &(keys)->key_file, "FILE", "this client's secret key, for CURVE")

struct usage {
    const char *command;
    const char *operands; /* As help shows them: "FILE", or "". */
    size_t min_operands, max_operands;
    const char *about;
    const struct option_spec *options;
};

/* Returns OPTIONS_PARSED, or the status to exit with: 0 after --help, EX_USAGE after a message.
 * Options and operands come in any order. `operands` may be NULL if there can be none. */
int options_parse(const struct usage *usage, int argc, char **argv, struct text_list *operands);

/* For a command's own checks: shows the message with a pointer to --help and returns EX_USAGE. */
int options_refuse(const char *command, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
