/* fuzzing.h - what the libFuzzer targets share. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

/* Unlike assert(), it holds in every build type. */
#define REQUIRE(condition)                                                                         \
    ((condition)                                                                                   \
         ? (void)0                                                                                 \
         : (fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition), abort()))

/* A copy with nothing after it, so that AddressSanitizer sees a read past its end. */
static inline void *exact_copy(const void *data, size_t bytes)
{
    void *copy = malloc(bytes); /* NOLINT(clang-analyzer-optin.portability.UnixAPI): 0 is meant. */
    REQUIRE(copy);
    return memcpy(copy, data, bytes);
}

/* The input up to its first zero byte, as a string for the caller to free. */
static inline char *text_copy(const uint8_t *data, size_t bytes)
{
    char *text = strndup((const char *)data, bytes);
    REQUIRE(text);
    return text;
}
