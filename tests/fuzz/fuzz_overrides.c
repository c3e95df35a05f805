/* The values of -s, one on each line: refused with a reason, or accepted as usable settings. */
#include "tests/fuzz/fake_files.h"
#include "tests/fuzz/fuzzing.h"
#include "tests/fuzz/settings_check.h"

enum {
    MAX_OVERRIDES = 8,
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    char *text = text_copy(data, fake_files_take(data, bytes));
    const char *overrides[MAX_OVERRIDES + 1] = {NULL};
    char *rest = text;
    for (size_t i = 0; i < MAX_OVERRIDES && rest && *rest; i++) {
        overrides[i] = strsep(&rest, "\n");
    }

    struct settings *settings = NULL;
    struct error error = {""};
    if (settings_load(&settings, NULL, overrides, &error) == 0) {
        settings_check(settings);
    } else {
        REQUIRE(error.text[0]);
    }
    settings_destroy(settings);
    free(text);
    return 0;
}
