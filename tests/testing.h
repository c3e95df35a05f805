/* testing.h - cmocka, with the headers that it needs before it. */
#pragma once
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

enum {
    EXIT_SKIP = 77, /* What CTest reports as a skip. */
};
