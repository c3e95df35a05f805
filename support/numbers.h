/* numbers.h - small arithmetic that every part needs. */
#pragma once
#include <stddef.h>
#include <sys/param.h> /* MIN, MAX, roundup, howmany */

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define CLAMP(value, low, high) MIN(MAX(value, low), high)
#define CACHE_LINE 64 /* In bytes. */
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
