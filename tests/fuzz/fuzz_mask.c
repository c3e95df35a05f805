/* Mask file: refused by file name, or accepted, with a shard's list a part of the detector's. */
#include "daemon/config/mask_file.h"
#include "tests/fuzz/fuzzing.h"

enum {
    N_PIXELS = 2048,
    SHARD_FIRST = 10,
    SHARD_COUNT = 20,
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    const struct span text = {(const char *)data, (const char *)data + bytes};
    const struct pixel_range all = {0, N_PIXELS}, shard = {SHARD_FIRST, SHARD_COUNT};
    uint8_t of_all[N_PIXELS] = {0}, of_shard[SHARD_COUNT] = {0};
    struct error error = {""};
    const int result = mask_file_parse(of_all, text, "fuzz.txt", all, N_PIXELS, &error);
    REQUIRE(result == 0 || strstr(error.text, "fuzz.txt:"));
    REQUIRE(mask_file_parse(of_shard, text, "fuzz.txt", shard, N_PIXELS, &error) == result);
    REQUIRE(memcmp(of_shard, of_all + SHARD_FIRST, SHARD_COUNT) == 0);
    return 0;
}
