/* string_list.h - borrowed texts, in order. */
#pragma once
#include <stddef.h>

struct string_list {
    const char **items;
    size_t n_items;
};
