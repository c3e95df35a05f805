/* nexus.h - writes one NeXus HDF5 file at a time, so that it stays readable whatever ends the
 * program. The first failure of any HDF5 call is kept, and the functions that return a result (0 or
 * a negative errno) report it; a caller builds a whole group and checks once. */
#pragma once
#include "support/error.h"
#include "tools/cli/nexus/objects.h"

enum {
    NEXUS_MAX_COLUMNS = 512,
};

struct nexus_options {
    bool overwrite, compress;
};

struct nexus;
struct nexus_column; /* A field that grows by rows. Its file owns it. */

/* The file has a hidden name at first, since no reader could open it yet. */
int nexus_create(struct nexus **out, const char *path, struct nexus_options options,
                 struct error *error);
/* Flushes, and puts the file under `path`, in the place of any old one. */
int nexus_reveal(struct nexus *nexus, struct error *error);
/* Flushes, closes every object that is still open, and frees. A file that was never revealed is
 * deleted. Accepts NULL. */
int nexus_close(struct nexus *nexus, struct error *error);

hid_t nexus_root(const struct nexus *nexus);
uint64_t nexus_bytes(const struct nexus *nexus);

/* Call before adding that much. If it fails for want of room, the file can still be closed. */
int nexus_reserve(struct nexus *nexus, uint64_t bytes, struct error *error);
/* Makes all that was added survive the end of the process. */
int nexus_flush(struct nexus *nexus, struct error *error);

/* `row` is the shape of one row. Rows that are skipped read as NaN, or 0 for integers. */
struct nexus_column *nexus_column(struct nexus *nexus, hid_t group, const char *name, hid_t type,
                                  struct nexus_shape row);
void nexus_append(struct nexus_column *column, const void *rows, size_t n_rows);
void nexus_skip(struct nexus_column *column, uint64_t n_rows);
