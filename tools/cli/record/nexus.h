/* nexus.h - writes one NeXus HDF5 file at a time, so that it stays readable whatever ends the
 * program. The first failure of any HDF5 call is kept, and the functions that return a result (0 or
 * a negative errno) report it; a caller builds a whole group and checks once. */
#pragma once
#include <hdf5.h>
#include <stdbool.h>
#include <stdint.h>

#include "support/error.h"

enum {
    NEXUS_MAX_RANK = 4,
};

struct nexus;
struct nexus_column; /* A field that grows by rows. Its file owns it. */

struct nexus_shape {
    int rank; /* 0 for a scalar. */
    hsize_t size[NEXUS_MAX_RANK];
};

/* The file appears under `path` at its first flush, since no reader could open it before. */
int nexus_create(struct nexus **out, const char *path, bool overwrite, struct error *error);
/* Flushes, closes every object that is still open, and frees. Accepts NULL. */
int nexus_close(struct nexus *nexus, struct error *error);

hid_t nexus_root(const struct nexus *nexus);
uint64_t nexus_bytes(const struct nexus *nexus); /* With what was reserved since the last flush. */

/* Call before adding that much. If it fails for want of room, the file can still be closed. */
int nexus_reserve(struct nexus *nexus, uint64_t bytes, struct error *error);
/* Makes all that was added survive the end of the process. */
int nexus_flush(struct nexus *nexus, struct error *error);

hid_t nexus_group(hid_t parent, const char *name, const char *nx_class);

/* The attribute goes on `object` within `group`; "." is the group itself. */
void nexus_text_attribute(hid_t group, const char *object, const char *name, const char *text);
void nexus_texts_attribute(hid_t group, const char *name, const char *const *texts, size_t count);
void nexus_int_attribute(hid_t group, const char *name, int value);

void nexus_field(hid_t group, const char *name, hid_t type, struct nexus_shape shape,
                 const void *data);
void nexus_uint(hid_t group, const char *name, uint64_t value);
void nexus_real(hid_t group, const char *name, double value);
void nexus_text(hid_t group, const char *name, const char *text);
void nexus_time(hid_t group, const char *name); /* Now, in ISO 8601. */

/* `row` is the shape of one row. Rows that are skipped read as NaN, or 0 for integers. */
struct nexus_column *nexus_column(struct nexus *nexus, hid_t group, const char *name, hid_t type,
                                  struct nexus_shape row);
void nexus_append(struct nexus_column *column, const void *row);
void nexus_skip(struct nexus_column *column, uint64_t n_rows);
