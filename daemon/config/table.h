/* table.h - the one table of settings, behind the file, -s, `set`, `status` and --print-config. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "support/error.h"

enum setting_kind {
    KIND_INTEGER,
    KIND_BITS, /* An integer that is best written in hexadecimal. */
    KIND_PIXEL,
    KIND_CORE,
    KIND_REAL,
    KIND_BOOLEAN,
    KIND_CHOICE, /* This and those below are written in quotes. */
    KIND_TEXT,
    KIND_PATH,
    KIND_SECRET_PATH,
    KIND_KEY,
    KIND_ENDPOINT,
    KIND_LANE, /* An endpoint of any of the ways in. */
    KIND_ADDRESS,
};

struct setting {
    const char *key;
    size_t offset; /* Of its member in struct settings. */
    enum setting_kind kind;
    const char *preset; /* The default, as JSON. */
    const char *help;
    double min, max;        /* Of a number. */
    const char *choices[4]; /* In the order of the member's enum. */
    const char *unset;      /* The word that stands for no value, if it may have none. */
    size_t max_items;       /* 0 unless it is a list. */
    bool live;
};

extern const struct setting SETTINGS[];
extern const size_t N_SETTINGS;

/* Letter case does not matter. An unknown key gives NULL, and an error with the nearest one. */
const struct setting *setting_find(const char *key, struct error *error);

/* The length of the group's name at the start of the key. */
int setting_group_length(const struct setting *setting);
const char *setting_name(const struct setting *setting); /* What follows the group. */

struct phrase {
    char text[200];
};

/* What the setting allows, in words: "an integer from 1 to 8". */
struct phrase setting_allowed(const struct setting *setting);
