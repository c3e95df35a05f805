#include "tests/fuzz/fake_files.h"

#include "daemon/config/text_file.h"
#include "support/net/curve_keys.h"
#include "support/numbers.h"
#include "tests/fuzz/fuzzing.h"

static const uint8_t *contents;
static size_t contents_bytes;

int fake_text_file_read(char **text, size_t *bytes, const char *path, size_t max_mib,
                        struct error *error) __asm__("__wrap_text_file_read");
int fake_key_read_file(struct key *key, const char *path,
                       struct error *error) __asm__("__wrap_key_read_file");
int fake_key_read_public(struct key *key, const char *text,
                         struct error *error) __asm__("__wrap_key_read_public");

size_t fake_files_take(const uint8_t *data, size_t bytes)
{
    const size_t own_bytes = strnlen((const char *)data, bytes);
    const size_t start = MIN(own_bytes + 1, bytes);
    contents = data + start;
    contents_bytes = bytes - start;
    return own_bytes;
}

int fake_text_file_read(char **text, size_t *bytes, const char *path, size_t max_mib,
                        struct error *error)
{
    (void)path, (void)max_mib, (void)error;
    *text = exact_copy(contents, contents_bytes);
    *bytes = contents_bytes;
    return 0;
}

int fake_key_read_file(struct key *key, const char *path, struct error *error)
{
    (void)path, (void)error;
    *key = (struct key){"0000000000000000000000000000000000000001"};
    return 0;
}

int fake_key_read_public(struct key *key, const char *text, struct error *error)
{
    return fake_key_read_file(key, text, error);
}
