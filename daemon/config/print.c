/* print.c - shows settings: as JSON for `status`, and as a file for --print-config. */
#include <stdlib.h>
#include <string.h>

#include "daemon/config/settings.h"
#include "daemon/config/sources.h"
#include "daemon/config/value.h"

static bool starts_group(const struct setting *setting)
{
    return setting == SETTINGS ||
           strncmp(setting->key, setting[-1].key, (size_t)setting_group_length(setting) + 1) != 0;
}

json_t *settings_to_json(const struct settings *settings)
{
    json_t *groups = json_object();
    json_t *group = NULL;
    for (const struct setting *setting = SETTINGS; setting < SETTINGS + N_SETTINGS; setting++) {
        if (starts_group(setting)) {
            group = json_object();
            if (json_object_setn_new(groups, setting->key, (size_t)setting_group_length(setting),
                                     group)) {
                break;
            }
        }
        json_object_set_new(
            group, setting_name(setting),
            value_in_force(settings, setting, sources_value(settings->sources, setting)));
    }
    return groups;
}

/* Prints the digits that were typed, or more if the number would otherwise not read back the
 * same. */
static void print_real(FILE *out, double real)
{
    char text[32];
    snprintf(text, sizeof(text), "%.15g", real);
    fprintf(out, "%.*g", strtod(text, NULL) == real ? 15 : 17, real);
}

static void print_value(FILE *out, const struct setting *setting, json_t *plain)
{
    if (json_is_null(plain)) {
        fprintf(out, "\"%s\"", setting->unset);
    } else if (setting->kind == KIND_BITS) {
        fprintf(out, "0x%llX", json_integer_value(plain));
    } else if (setting->kind == KIND_REAL) {
        print_real(out, json_real_value(plain));
    } else {
        json_dumpf(plain, out, JSON_ENCODE_ANY); /* For these, libconfig's syntax is JSON's. */
    }
}

static void print_setting(FILE *out, const struct settings *settings, const struct setting *setting)
{
    json_t *plain = sources_value(settings->sources, setting);
    fprintf(out, "    # %s%s\n    %s = ", setting->help, setting->live ? " (live)" : "",
            setting_name(setting));
    print_value(out, setting, plain);
    json_t *in_force = value_in_force(settings, setting, plain);
    if (json_is_number(in_force) && !json_equal(in_force, plain)) {
        fprintf(out, "; # comes to %.10g\n", json_number_value(in_force));
    } else {
        fputs(";\n", out);
    }
    json_decref(in_force);
}

void settings_print(const struct settings *settings, FILE *out)
{
    for (const struct setting *setting = SETTINGS; setting < SETTINGS + N_SETTINGS; setting++) {
        if (starts_group(setting)) {
            fprintf(out, "%s%.*s = {\n", setting == SETTINGS ? "" : "};\n\n",
                    setting_group_length(setting), setting->key);
        }
        print_setting(out, settings, setting);
    }
    fputs("};\n", out);
}
