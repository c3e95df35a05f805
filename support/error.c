#include "support/error.h"

#include <stdarg.h>
#include <stdio.h>

int error_set(struct error *error, int errnum, const char *format, ...)
{
    struct error next; /* The arguments may include the old text. */
    va_list args;
    va_start(args, format);
    vsnprintf(next.text, sizeof(next.text), format, args);
    va_end(args);
    *error = next;
    return -errnum;
}
