/* Key files: refused by file name, or accepted with a key that stands in the file. */
#include <sys/mman.h>
#include <unistd.h>

#include "support/net/curve_keys.h"
#include "tests/fuzz/fuzzing.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    const int fd = memfd_create("key", MFD_CLOEXEC);
    REQUIRE(fd >= 0 && write(fd, data, bytes) == (ssize_t)bytes);
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);

    struct key key;
    struct error error = {""};
    if (key_read_file(&key, path, &error) == 0) {
        REQUIRE(strlen(key.z85) == KEY_CHARACTERS && memmem(data, bytes, key.z85, KEY_CHARACTERS));
    } else {
        REQUIRE(strstr(error.text, path));
    }
    close(fd);
    return 0;
}
