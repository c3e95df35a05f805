/* keygen.c - `pixhist keygen`: writes a CURVE key pair. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "support/net/curve_keys.h"
#include "tools/cli/commands.h"
#include "tools/cli/options.h"

static int write_key(const char *path, mode_t mode, const struct key *key, struct error *error)
{
    const int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0) {
        return errno == EEXIST
                   ? error_set(error, EEXIST, "%s exists, and a key is never overwritten", path)
                   : error_set(error, errno, "cannot create %s: %s", path, strerror(errno));
    }
    int result = 0;
    if (dprintf(fd, "%s\n", key->z85) < 0 || fsync(fd)) {
        result = error_set(error, errno, "cannot write %s: %s", path, strerror(errno));
        unlink(path);
    }
    close(fd);
    return result;
}

static int write_pair(const char *name, struct error *error)
{
    char secret_path[PATH_MAX], public_path[PATH_MAX];
    if (snprintf(secret_path, PATH_MAX, "%s.key", name) >= PATH_MAX ||
        snprintf(public_path, PATH_MAX, "%s.pub", name) >= PATH_MAX) {
        return error_set(error, ENAMETOOLONG, "the name is too long for a file");
    }
    struct key public_key, secret;
    int result = key_generate(&public_key, &secret, error);
    if (result) {
        return result;
    }
    result = write_key(secret_path, 0600, &secret, error);
    if (result) {
        return result;
    }
    result = write_key(public_path, 0644, &public_key, error);
    if (result) {
        unlink(secret_path);
        return result;
    }
    printf("secret key  %s\npublic key  %s  %s\n", secret_path, public_path, public_key.z85);
    return 0;
}

int keygen_main(int argc, char **argv)
{
    const struct option_spec options[] = {{0}};
    const char *about = "Makes a CURVE key pair: the secret key in NAME.key, which only you can "
                        "read, and the public\nkey in NAME.pub. It overwrites neither.";
    const struct usage usage = {"keygen", "NAME", 1, 1, about, options};
    struct text_list operands;
    const int status = options_parse(&usage, argc, argv, &operands);
    if (status != OPTIONS_PARSED) {
        return status;
    }
    if (!*operands.text[0]) {
        return options_refuse("keygen", "NAME is empty");
    }
    struct error error;
    return command_status(write_pair(operands.text[0], &error), &error);
}
