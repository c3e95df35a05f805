/* Control requests: refused with a reason, or understood; a `set` leaves usable settings. */
#include "daemon/control/request.h"
#include "tests/fuzz/fake_files.h"
#include "tests/fuzz/fuzzing.h"
#include "tests/fuzz/settings_check.h"

static void change_settings(json_t *values)
{
    static struct settings *current;
    struct error error = {""};
    if (!current) {
        const char *const overrides[] = {"detector.rows=4", "detector.columns=4", NULL};
        REQUIRE(settings_load(&current, NULL, overrides, &error) == 0);
    }
    struct settings *changed = NULL;
    if (settings_change(&changed, current, values, &error)) {
        REQUIRE(error.text[0]);
        return;
    }
    settings_check(changed);
    char not_live[256];
    settings_need_restart(current, changed, not_live, sizeof(not_live));
    REQUIRE(!not_live[0]);
    settings_destroy(changed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    struct request request;
    struct error error = {""};
    if (request_parse(&request, data, fake_files_take(data, bytes), &error)) {
        REQUIRE(error.text[0]);
    } else if (request.command == COMMAND_SET) {
        change_settings(request.values);
        json_decref(request.values);
    }
    return 0;
}
