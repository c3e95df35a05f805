#include "tools/cli/options.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>

#include "support/log.h"

enum {
    MAX_OPTIONS = 64,
    FIRST_CODE = 256, /* getopt's code for an option without a letter is this plus its index. */
    OPERAND_CODE = 1,
    HELP_COLUMN = 28,
    HELP_WIDTH = 100,
    TEXT_BYTES = 512,
};

static struct option_spec describe(const char *name, enum option_kind kind, void *value,
                                   const char *placeholder, const char *help)
{
    return (struct option_spec){
        .name = name, .kind = kind, .value = value, .placeholder = placeholder, .help = help};
}

struct option_spec option_flag(const char *name, bool *value, const char *help)
{
    return describe(name, OPTION_FLAG, value, "", help);
}

struct option_spec option_uint(const char *name, uint64_t *value, uint64_t min, uint64_t max,
                               const char *help)
{
    struct option_spec option = describe(name, OPTION_UINT, value, "N", help);
    option.min_uint = min;
    option.max_uint = max;
    return option;
}

struct option_spec option_real(const char *name, double *value, double min, double max,
                               const char *help)
{
    struct option_spec option = describe(name, OPTION_REAL, value, "X", help);
    option.min_real = min;
    option.max_real = max;
    return option;
}

struct option_spec option_text(const char *name, const char **value, const char *placeholder,
                               const char *help)
{
    return describe(name, OPTION_TEXT, (void *)value, placeholder, help);
}

struct option_spec option_texts(const char *name, struct text_list *value, const char *placeholder,
                                const char *help)
{
    return describe(name, OPTION_TEXTS, value, placeholder, help);
}

struct option_spec option_choice(const char *name, int *value, const char *const *choices,
                                 const char *help)
{
    struct option_spec option = describe(name, OPTION_CHOICE, value, "NAME", help);
    option.choices = choices;
    return option;
}

struct option_spec option_with_letter(char letter, struct option_spec option)
{
    option.letter = letter;
    return option;
}

int options_refuse(const char *command, const char *format, ...)
{
    char cause[TEXT_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof(cause), format, args);
    va_end(args);
    log_error("%s; see `pixhist %s --help`", cause, command);
    return EX_USAGE;
}

/* ---- Help ---- */

__attribute__((format(printf, 2, 3))) static void append(char *text, const char *format, ...)
{
    const size_t used = strlen(text);
    va_list args;
    va_start(args, format);
    vsnprintf(text + used, TEXT_BYTES - used, format, args);
    va_end(args);
}

static void append_choices(char *text, const char *const *choices)
{
    for (size_t i = 0; choices[i]; i++) {
        append(text, "%s%s", i == 0 ? "" : choices[i + 1] ? ", " : " or ", choices[i]);
    }
}

static void append_default(char *text, const struct option_spec *option)
{
    const void *value = option->value;
    if (option->kind == OPTION_UINT && *(const uint64_t *)value &&
        *(const uint64_t *)value != OPTION_UNSET) {
        append(text, " (default %" PRIu64 ")", *(const uint64_t *)value);
    } else if (option->kind == OPTION_REAL && *(const double *)value != 0 &&
               *(const double *)value >= option->min_real) {
        append(text, " (default %g)", *(const double *)value);
    } else if (option->kind == OPTION_TEXT && *(const char *const *)value) {
        append(text, " (default %s)", *(const char *const *)value);
    } else if (option->kind == OPTION_CHOICE) {
        append(text, ": ");
        append_choices(text, option->choices);
        append(text, " (default %s)", option->choices[*(const int *)value]);
    }
}

static void print_option(const struct option_spec *option)
{
    char text[TEXT_BYTES] = "";
    append(text, "%s", option->help);
    if (!strstr(text, "(default")) {
        append_default(text, option);
    }
    int column = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
    column += printf("--%s %s ", option->name, option->placeholder);
    char *rest = text;
    for (const char *word; (word = strsep(&rest, " "));) {
        if (column + 1 + strlen(word) > HELP_WIDTH) {
            putchar('\n');
            column = 0;
        }
        column += printf("%*s%s", column < HELP_COLUMN ? HELP_COLUMN - column : 1, "", word);
    }
    putchar('\n');
}

static void print_help(const struct usage *usage)
{
    printf("Usage: pixhist %s [OPTION]...%s%s\n%s\n\nOptions:\n", usage->command,
           *usage->operands ? " " : "", usage->operands, usage->about);
    for (const struct option_spec *option = usage->options; option->name; option++) {
        print_option(option);
    }
    const struct option_spec help =
        option_with_letter('h', option_flag("help", NULL, "show this text"));
    print_option(&help);
}

/* ---- Values: each returns false if the text is not allowed. ---- */

static bool store_uint(const struct option_spec *option, const char *text)
{
    char *end;
    errno = 0;
    const uint64_t number = strtoull(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);
    *(uint64_t *)option->value = number;
    return isdigit((unsigned char)*text) && !*end && !errno && number >= option->min_uint &&
           number <= option->max_uint;
}

static bool store_real(const struct option_spec *option, const char *text)
{
    char *end;
    const double number = strtod(text, &end);
    *(double *)option->value = number;
    return *text && !*end && number >= option->min_real && number <= option->max_real;
}

static bool store_choice(const struct option_spec *option, const char *text)
{
    for (int i = 0; option->choices[i]; i++) {
        if (strcasecmp(text, option->choices[i]) == 0) {
            *(int *)option->value = i;
            return true;
        }
    }
    return false;
}

static bool store_in_list(struct text_list *list, const char *text)
{
    if (list->count == TEXT_LIST_CAPACITY) {
        return false;
    }
    list->text[list->count++] = text;
    return true;
}

/* `allowed` gets what the option takes. */
static bool store(const struct option_spec *option, const char *text, char *allowed)
{
    switch (option->kind) {
    case OPTION_UINT:
        append(allowed, "a whole number from %" PRIu64 " to %" PRIu64, option->min_uint,
               option->max_uint);
        return store_uint(option, text);
    case OPTION_REAL:
        append(allowed, "a number from %g to %g", option->min_real, option->max_real);
        return store_real(option, text);
    case OPTION_CHOICE:
        append_choices(allowed, option->choices);
        return store_choice(option, text);
    case OPTION_TEXTS:
        append(allowed, "at most %d values", TEXT_LIST_CAPACITY);
        return store_in_list(option->value, text);
    case OPTION_TEXT:
        *(const char **)option->value = text;
        return true;
    default:
        *(bool *)option->value = true;
        return true;
    }
}

/* ---- Parsing ---- */

struct getopt_tables {
    struct option names[MAX_OPTIONS + 2];
    char letters[TEXT_BYTES];
};

static void start_getopt(struct getopt_tables *tables, const struct option_spec *options)
{
    /* '-' hands over operands in place, and ':' reports a missing value, silently. */
    *tables = (struct getopt_tables){.letters = "-:h"};
    int i = 0;
    for (; options[i].name; i++) {
        assert(i < MAX_OPTIONS);
        const bool has_value = options[i].kind != OPTION_FLAG;
        const int code = options[i].letter ? options[i].letter : FIRST_CODE + i;
        tables->names[i] = (struct option){options[i].name, has_value, NULL, code};
        if (options[i].letter) {
            append(tables->letters, "%c%s", options[i].letter, has_value ? ":" : "");
        }
    }
    tables->names[i] = (struct option){"help", no_argument, NULL, 'h'};
    optind = 0;
}

/* A pass of its own, so that help shows the defaults and not what other options stored. */
static bool asks_for_help(const struct usage *usage, int argc, char **argv)
{
    struct getopt_tables tables;
    start_getopt(&tables, usage->options);
    int code;
    do {
        code = getopt_long(argc, argv, tables.letters, tables.names, NULL);
    } while (code != -1 && code != 'h');
    return code == 'h';
}

static int take_option(const struct usage *usage, int code, const char *argument)
{
    for (int i = 0; usage->options[i].name; i++) {
        const struct option_spec *option = &usage->options[i];
        if (code == option->letter || code == FIRST_CODE + i) {
            char allowed[TEXT_BYTES] = "";
            return store(option, optarg, allowed)
                       ? OPTIONS_PARSED
                       : options_refuse(usage->command, "--%s takes %s, not '%.200s'", option->name,
                                        allowed, optarg);
        }
    }
    return options_refuse(usage->command, code == ':' ? "%s needs a value" : "unknown option '%s'",
                          argument);
}

static int take_operand(const struct usage *usage, struct text_list *operands, const char *text)
{
    if (operands->count == usage->max_operands || !store_in_list(operands, text)) {
        return options_refuse(usage->command, "unexpected argument '%s'", text);
    }
    return OPTIONS_PARSED;
}

int options_parse(const struct usage *usage, int argc, char **argv, struct text_list *operands)
{
    if (asks_for_help(usage, argc, argv)) {
        print_help(usage);
        return EXIT_SUCCESS;
    }
    struct text_list none;
    operands = operands ? operands : &none;
    operands->count = 0;
    struct getopt_tables tables;
    start_getopt(&tables, usage->options);
    int status = OPTIONS_PARSED;
    while (status == OPTIONS_PARSED) {
        const int at = optind ? optind : 1;
        const int code = getopt_long(argc, argv, tables.letters, tables.names, NULL);
        if (code == -1) {
            break;
        }
        status = code == OPERAND_CODE ? take_operand(usage, operands, optarg)
                                      : take_option(usage, code, argv[at]);
    }
    for (int i = optind; i < argc && status == OPTIONS_PARSED; i++) { /* Those after "--". */
        status = take_operand(usage, operands, argv[i]);
    }
    if (status == OPTIONS_PARSED && operands->count < usage->min_operands) {
        return options_refuse(usage->command, "expected %s", usage->operands);
    }
    return status;
}
