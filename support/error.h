/* error.h - carries the cause of a failure to whoever shows it: the log, a terminal or a reply. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

struct error {
    char text[1024];
};

/* Writes the text and returns -errnum, so that a caller can `return error_set(...)`. */
int error_set(struct error *error, int errnum, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#ifdef __cplusplus
}
#endif
