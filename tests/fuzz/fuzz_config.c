/* Configuration files: refused with a reason, or accepted as settings that can be used. */
#include "tests/fuzz/fake_files.h"
#include "tests/fuzz/fuzzing.h"
#include "tests/fuzz/settings_check.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    const size_t text_bytes = fake_files_take(data, bytes);
    char *text = exact_copy(data, text_bytes);
    struct settings *settings = NULL;
    struct error error = {""};
    if (settings_parse(&settings, text, text_bytes, "/fuzz.conf", &error) == 0) {
        settings_check(settings);
    } else {
        REQUIRE(error.text[0]);
    }
    settings_destroy(settings);
    free(text);
    return 0;
}
