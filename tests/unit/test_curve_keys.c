#include "tests/testing.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/net/curve_keys.h"
#include "support/numbers.h"

#define KEY "YH2I@6-o*9TRTR&uSTo!^a9{@fegiDY2Kmy}Vho*"
#define HASH_KEY "0000#6-o*9TRTR&uSTo!^a9{@fegiDY2Kmy}Vho#"

static struct key key;
static struct error error;

static int read_bytes(const char *bytes, size_t length)
{
    const int fd = memfd_create("key", 0);
    assert_int_equal(write(fd, bytes, length), length);
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    key = (struct key){{0}};
    const int result = key_read_file(&key, path, &error);
    close(fd);
    return result;
}

static void test_a_key_reads_the_same_however_it_was_saved(void **state)
{
    (void)state;
    const char *const files[] = {
        KEY,
        KEY "\n",
        KEY "\r\n",
        "\xef\xbb\xbf" KEY "\r\n",
        "\r\r" KEY "\r",
        " \t" KEY " \n\n",
        "# the lab's\n" KEY,
        KEY "  # the lab's\n",
    };
    for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
        assert_int_equal(read_bytes(files[i], strlen(files[i])), 0);
        assert_string_equal(key.z85, KEY);
    }
    assert_int_equal(read_bytes(HASH_KEY, KEY_CHARACTERS), 0);
    assert_string_equal(key.z85, HASH_KEY);
}

static void test_a_bad_file_is_refused_without_being_quoted(void **state)
{
    (void)state;
    const char *const files[] = {
        "",
        "# nothing\n",
        KEY "\n" KEY,
        KEY "0",
        &KEY[1],
        KEY " " KEY,
        "YH2I@6-o*9TRTR&uSTo!^a9{@fegiDY2Kmy}Vho~", /* No Z85 character. */
        "YH2I@6-o*9TRTR&uSTo!^a9{@fegiDY2Kmy#####", /* Past 2^32. */
    };
    for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
        assert_int_equal(read_bytes(files[i], strlen(files[i])), -EINVAL);
        assert_null(strstr(error.text, "TRTR"));
    }
    assert_int_equal(read_bytes("\xff\xfeY\0H\0", 6), -EINVAL);
    assert_non_null(strstr(error.text, "UTF-16"));
    assert_int_equal(key_read_file(&key, "/dev/zero", &error), -EINVAL);
    assert_int_equal(key_read_file(&key, "/", &error), -EISDIR);
}

static void test_a_missing_file_is_not_taken_for_a_key(void **state)
{
    (void)state;
    assert_int_equal(key_read_public(&key, KEY, &error), 0);
    assert_string_equal(key.z85, KEY);
    assert_int_equal(key_read_public(&key, "/etc/pixhist/keys/0123456789abcdefgh.pub", &error),
                     -ENOENT);
    assert_int_equal(key_read_public(&key, "short", &error), -EINVAL);
}

static void test_the_public_key_follows_from_the_secret(void **state)
{
    (void)state;
    struct key public_key, secret;
    assert_int_equal(key_generate(&public_key, &secret, &error), 0);
    assert_int_equal(key_derive_public(&key, &secret, &error), 0);
    assert_string_equal(key.z85, public_key.z85);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_key_reads_the_same_however_it_was_saved),
        cmocka_unit_test(test_a_bad_file_is_refused_without_being_quoted),
        cmocka_unit_test(test_a_missing_file_is_not_taken_for_a_key),
        cmocka_unit_test(test_the_public_key_follows_from_the_secret),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
