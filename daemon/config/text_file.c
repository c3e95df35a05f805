#include "daemon/config/text_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/numbers.h"

static int read_open_file(char **text, size_t *bytes, int fd, const char *path, size_t max_mib,
                          struct error *error)
{
    struct stat status;
    if (fstat(fd, &status) || !S_ISREG(status.st_mode)) {
        return error_set(error, EINVAL, "cannot read %s: it is not a regular file", path);
    }
    if ((size_t)status.st_size > max_mib * MIB) {
        return error_set(error, EINVAL, "cannot read %s: it is over %zu MiB", path, max_mib);
    }
    char *buffer = malloc((size_t)status.st_size + 1);
    if (!buffer) {
        return error_set(error, ENOMEM, "no memory to read %s", path);
    }
    const ssize_t n_read = read(fd, buffer, (size_t)status.st_size);
    if (n_read < 0) {
        free(buffer);
        return error_set(error, EINVAL, "cannot read %s: %s", path, strerror(errno));
    }
    *text = buffer;
    *bytes = (size_t)n_read;
    return 0;
}

int text_file_read(char **text, size_t *bytes, const char *path, size_t max_mib,
                   struct error *error)
{
    /* O_NONBLOCK keeps a FIFO from blocking the daemon. */
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        return error_set(error, EINVAL, "cannot read %s: %s", path, strerror(errno));
    }
    const int result = read_open_file(text, bytes, fd, path, max_mib, error);
    close(fd);
    return result;
}

int text_file_body(struct span *text, const char *name, struct error *error)
{
    if (memchr(text->start, '\0', span_bytes(*text))) {
        return error_set(error, EINVAL,
                         "%s:1: the file has zero bytes, as UTF-16 does; save it as UTF-8 text",
                         name);
    }
    if (span_bytes(*text) >= 3 && memcmp(text->start, "\xEF\xBB\xBF", 3) == 0) {
        text->start += 3;
    }
    return 0;
}

char *text_file_resolve(const char *path, const char *origin)
{
    if (path[0] == '/') {
        return strdup(path);
    }
    const char *base = origin ? origin : "";
    const char *slash = strrchr(base, '/');
    char *cwd = base[0] == '/' ? NULL : get_current_dir_name();
    char *resolved;
    const int length = asprintf(&resolved, "%s%s%.*s%s", cwd ? cwd : "", cwd ? "/" : "",
                                slash ? (int)(slash + 1 - base) : 0, base, path);
    free(cwd);
    return length < 0 ? NULL : resolved;
}
