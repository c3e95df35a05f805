/* The file has HDF5's earliest format, which is the default: later ones mark a file as open, and
 * readers refuse it after its writer was killed. */
#include "tools/cli/nexus/nexus.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/numbers.h"

enum {
    BATCH_BYTES = 8 << 10, /* Small rows are gathered, as a write costs tens of microseconds. */
    MAX_CHUNK_BYTES = 1 << 20,
    MIN_COMPRESSED_BYTES = 512, /* A smaller chunk would save little more than its index costs. */
    GZIP_LEVEL = 1,        /* Level 4 saves 3% more of a busy detector, and takes 60% longer. */
    SPARE_BYTES = 1 << 20, /* For metadata and the unused ends of HDF5 chunks. */
};

struct nexus_column {
    struct nexus *nexus;
    hid_t dataset, type;
    struct nexus_shape shape; /* In the file. */
    size_t row_bytes, batch_rows, n_gathered;
    char gathered[BATCH_BYTES];
};

struct nexus {
    char path[PATH_MAX];
    char target[PATH_MAX];     /* The path, with links followed. */
    char draft[PATH_MAX + 32]; /* The file's name until it is revealed, and then empty. */
    hid_t file;
    int fd;
    struct nexus_options options;
    int result;
    struct error error;
    size_t n_columns;
    struct nexus_column columns[NEXUS_MAX_COLUMNS];
};

/* ---- Failures ---- */

static int cannot_write(const struct nexus *nexus, int errnum, const char *cause,
                        struct error *error)
{
    return error_set(error, errnum, "cannot write %s: %s", nexus->path,
                     cause ? cause : strerror(errnum));
}

static herr_t keep_innermost(unsigned depth, const H5E_error2_t *entry, void *argument)
{
    struct nexus *nexus = argument;
    if (depth == 0) {
        nexus->result = cannot_write(nexus, EIO, entry->desc, &nexus->error);
    }
    return 0;
}

static herr_t on_failure(hid_t stack, void *argument)
{
    struct nexus *nexus = argument;
    if (nexus->result) {
        return 0;
    }
    const bool of_the_disk = errno == ENOSPC || errno == EDQUOT || errno == EFBIG || errno == EIO;
    nexus->result = cannot_write(nexus, of_the_disk ? errno : EIO, NULL, &nexus->error);
    return of_the_disk ? 0 : H5Ewalk2(stack, H5E_WALK_UPWARD, keep_innermost, nexus);
}

static int outcome(const struct nexus *nexus, struct error *error)
{
    if (nexus->result) {
        *error = nexus->error;
    }
    return nexus->result;
}

/* ---- Columns ---- */

static size_t shape_bytes(const struct nexus_shape *shape, hid_t type)
{
    size_t bytes = H5Tget_size(type);
    for (int i = 0; i < shape->rank; i++) {
        bytes *= shape->size[i];
    }
    return bytes;
}

/* A compressed chunk moves when it grows, and a kill could then cost rows that had been flushed. So
 * only rows that have their chunks to themselves are compressed. */
static bool is_compressed(const struct nexus_column *column)
{
    return column->nexus->options.compress && column->row_bytes >= MIN_COMPRESSED_BYTES;
}

static hid_t chunk_properties(const struct nexus_column *column)
{
    struct nexus_shape chunk = column->shape;
    chunk.size[0] = column->batch_rows;
    for (int i = 1; i < chunk.rank; i++) {
        while (chunk.size[i] > 1 && shape_bytes(&chunk, column->type) > MAX_CHUNK_BYTES) {
            chunk.size[i] = howmany(chunk.size[i], 2);
        }
    }
    const hid_t properties = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_chunk(properties, chunk.rank, chunk.size);
    if (is_compressed(column)) {
        H5Pset_shuffle(properties);
        H5Pset_deflate(properties, GZIP_LEVEL);
    }
    if (H5Tget_class(column->type) == H5T_FLOAT) {
        H5Pset_fill_value(properties, H5T_NATIVE_FLOAT, &(float){NAN});
    }
    return properties;
}

struct nexus_column *nexus_column(struct nexus *nexus, hid_t group, const char *name, hid_t type,
                                  struct nexus_shape row)
{
    assert(nexus->n_columns < NEXUS_MAX_COLUMNS && row.rank < NEXUS_MAX_RANK);
    struct nexus_column *column = &nexus->columns[nexus->n_columns++];
    column->nexus = nexus;
    column->type = type;
    column->row_bytes = shape_bytes(&row, type);
    column->batch_rows = is_compressed(column) ? 1 : MAX(BATCH_BYTES / column->row_bytes, 1);
    column->shape = (struct nexus_shape){row.rank + 1, {0, row.size[0], row.size[1], row.size[2]}};

    const hsize_t limit[] = {H5S_UNLIMITED, row.size[0], row.size[1], row.size[2]};
    const hid_t space = H5Screate_simple(column->shape.rank, column->shape.size, limit);
    const hid_t properties = chunk_properties(column);
    column->dataset = H5Dcreate2(group, name, type, space, H5P_DEFAULT, properties, H5P_DEFAULT);
    H5Pclose(properties);
    H5Sclose(space);
    return column;
}

/* With no data, the rows keep the fill value. */
static void write_rows(struct nexus_column *column, const void *data, hsize_t n_rows)
{
    if (n_rows == 0 || column->nexus->result) {
        return;
    }
    const hsize_t start[NEXUS_MAX_RANK] = {column->shape.size[0]};
    struct nexus_shape added = column->shape;
    added.size[0] = n_rows;
    column->shape.size[0] += n_rows;
    if (H5Dset_extent(column->dataset, column->shape.size) < 0 || !data) {
        return;
    }
    const hid_t in_memory = H5Screate_simple(added.rank, added.size, NULL);
    const hid_t in_file = H5Dget_space(column->dataset);
    H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start, NULL, added.size, NULL);
    H5Dwrite(column->dataset, column->type, in_memory, in_file, H5P_DEFAULT, data);
    H5Sclose(in_file);
    H5Sclose(in_memory);
}

static void write_gathered(struct nexus_column *column)
{
    write_rows(column, column->gathered, column->n_gathered);
    column->n_gathered = 0;
}

void nexus_append(struct nexus_column *column, const void *rows, size_t n_rows)
{
    if (column->n_gathered + n_rows > column->batch_rows) {
        write_gathered(column);
    }
    if (n_rows >= column->batch_rows) {
        write_rows(column, rows, n_rows);
        return;
    }
    memcpy(column->gathered + column->n_gathered * column->row_bytes, rows,
           n_rows * column->row_bytes);
    column->n_gathered += n_rows;
}

void nexus_skip(struct nexus_column *column, uint64_t n_rows)
{
    write_gathered(column);
    write_rows(column, NULL, n_rows);
}

/* ---- The file ---- */

/* Whether a file that has the name already may be replaced. */
static int check_target(struct nexus *nexus, struct error *error)
{
    struct stat status;
    if (!realpath(nexus->path, nexus->target)) {
        snprintf(nexus->target, sizeof(nexus->target), "%s", nexus->path);
    }
    if (lstat(nexus->target, &status)) {
        return 0;
    }
    if (!nexus->options.overwrite) {
        return error_set(error, EEXIST, "%s exists; --force overwrites it", nexus->path);
    }
    const int old = open(nexus->target, O_RDWR | O_CLOEXEC);
    int result = 0;
    if (old < 0 || fstat(old, &status)) {
        result = error_set(error, errno, "cannot create %s: %s", nexus->path, strerror(errno));
    } else if (!S_ISREG(status.st_mode)) {
        result = cannot_write(nexus, EINVAL, "HDF5 needs a regular file", error);
    } else if (flock(old, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) {
        result = cannot_write(nexus, EBUSY, "another program has it open", error);
    }
    if (old >= 0) {
        close(old);
    }
    return result;
}

/* Our own descriptor serves to reserve room, and to give the causes that HDF5 would bury. */
static int open_draft(struct nexus *nexus, struct error *error)
{
    const int folder_length = (int)(basename(nexus->target) - nexus->target);
    snprintf(nexus->draft, sizeof(nexus->draft), "%.*s.pixhist-%" PRIx64, folder_length,
             nexus->target, clock_unix_ns());
    nexus->fd = open(nexus->draft, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return nexus->fd < 0
               ? error_set(error, errno, "cannot create %s: %s", nexus->path, strerror(errno))
               : 0;
}

static int open_library_file(struct nexus *nexus, struct error *error)
{
    H5dont_atexit(); /* Its handler would write to a file that has failed, and can crash there. */
    H5Eset_auto2(H5E_DEFAULT, on_failure, nexus);
    const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_fclose_degree(access, H5F_CLOSE_STRONG);
    H5Pset_cache(access, 0, 0, 0, 0); /* With no chunks held back, the file's size is up to date. */
    nexus->file = H5Fcreate(nexus->draft, H5F_ACC_TRUNC, H5P_DEFAULT, access);
    H5Pclose(access);
    return outcome(nexus, error);
}

static void destroy(struct nexus *nexus)
{
    if (nexus->fd >= 0 && nexus->draft[0]) {
        unlink(nexus->draft);
    }
    if (nexus->fd >= 0) {
        close(nexus->fd);
    }
    if (nexus->file) {
        H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    }
    free(nexus);
}

int nexus_create(struct nexus **out, const char *path, struct nexus_options options,
                 struct error *error)
{
    if (strlen(path) >= PATH_MAX) {
        return error_set(error, ENAMETOOLONG, "the name is too long for a file");
    }
    struct nexus *nexus = calloc(1, sizeof(*nexus));
    if (!nexus) {
        return error_set(error, ENOMEM, "there is no memory to write %s", path);
    }
    snprintf(nexus->path, sizeof(nexus->path), "%s", path);
    nexus->fd = -1;
    nexus->options = options;
    int result = check_target(nexus, error);
    result = result ? result : open_draft(nexus, error);
    result = result ? result : nexus_reserve(nexus, 0, error);
    result = result ? result : open_library_file(nexus, error);
    if (result) {
        destroy(nexus);
        return result;
    }
    *out = nexus;
    return 0;
}

hid_t nexus_root(const struct nexus *nexus)
{
    return nexus->file;
}

uint64_t nexus_bytes(const struct nexus *nexus)
{
    hsize_t bytes = 0;
    if (nexus->file) {
        H5Fget_filesize(nexus->file, &bytes);
    }
    return bytes;
}

/* HDF5 cannot recover from a failed write, so the room is claimed beforehand, past the end of the
 * file. Where a file system cannot do that, the file stays as of the last flush. */
int nexus_reserve(struct nexus *nexus, uint64_t bytes, struct error *error)
{
    if (nexus->result) {
        return outcome(nexus, error);
    }
    const uint64_t size = nexus_bytes(nexus);
    /* The extra third is for HDF5 chunks that reach past the end of a row. */
    const uint64_t padded = bytes + bytes / 3 + nexus->n_columns * BATCH_BYTES + SPARE_BYTES;
    struct rlimit limit;
    if (!getrlimit(RLIMIT_FSIZE, &limit) && size + padded > limit.rlim_cur) {
        return cannot_write(nexus, EFBIG, NULL, error);
    }
    if (fallocate(nexus->fd, FALLOC_FL_KEEP_SIZE, (off_t)size, (off_t)padded) &&
        (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)) {
        return cannot_write(nexus, errno, NULL, error);
    }
    return 0;
}

int nexus_flush(struct nexus *nexus, struct error *error)
{
    for (size_t i = 0; i < nexus->n_columns; i++) {
        write_gathered(&nexus->columns[i]);
    }
    if (!nexus->result) {
        H5Fflush(nexus->file, H5F_SCOPE_LOCAL);
    }
    return outcome(nexus, error);
}

int nexus_reveal(struct nexus *nexus, struct error *error)
{
    const int result = nexus_flush(nexus, error);
    if (result) {
        return result;
    }
    /* NFS cannot refuse to replace a file, and says EINVAL. */
    const unsigned flags = nexus->options.overwrite ? 0 : RENAME_NOREPLACE;
    if (renameat2(AT_FDCWD, nexus->draft, AT_FDCWD, nexus->target, flags) &&
        (errno != EINVAL || rename(nexus->draft, nexus->target))) {
        return cannot_write(nexus, errno, NULL, error);
    }
    nexus->draft[0] = '\0';
    return 0;
}

int nexus_close(struct nexus *nexus, struct error *error)
{
    if (!nexus) {
        return 0;
    }
    /* After a failure the library is left alone: more writes could only spoil the file. */
    if (nexus_flush(nexus, error) == 0) {
        H5Fclose(nexus->file);
    }
    int result = outcome(nexus, error);
    /* Truncating to its own length gives back the room that was reserved. */
    if (!result && ftruncate(nexus->fd, lseek(nexus->fd, 0, SEEK_END))) {
        result = cannot_write(nexus, errno, NULL, error);
    }
    destroy(nexus);
    return result;
}
