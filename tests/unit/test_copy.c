#include <stdint.h>
#include <string.h>

#include "support/copy.h"
#include "support/random.h"
#include "tests/testing.h"

enum {
    ROOM = 16384,
    MAX_OFFSET = 128,
};

static void test_any_size_and_alignment_copies_those_bytes_and_no_others(void **state)
{
    (void)state;
    static uint8_t from[ROOM], to[ROOM], expected[ROOM];
    struct random random = {1};
    for (size_t i = 0; i < ROOM; i++) {
        from[i] = (uint8_t)(1 + 255 * random_unit(&random));
    }
    for (size_t bytes = 0; bytes <= ROOM - MAX_OFFSET; bytes++) {
        const size_t source = (size_t)(MAX_OFFSET * random_unit(&random));
        const size_t target = (size_t)(MAX_OFFSET * random_unit(&random));
        memset(to, 0, ROOM);
        memset(expected, 0, ROOM);
        memcpy(expected + target, from + source, bytes);
        copy_past_cache(to + target, from + source, bytes);
        assert_int_equal(memcmp(to, expected, ROOM), 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_size_and_alignment_copies_those_bytes_and_no_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
