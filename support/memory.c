#include "support/memory.h"

#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/numbers.h"

static const struct hierarchy {
    const char *controller; /* As in /proc/self/cgroup. */
    const char *mount, *limit, *usage;
    const char *active_files, *inactive_files; /* Keys in memory.stat. */
} HIERARCHIES[] = {
    {"::", "/sys/fs/cgroup", "memory.max", "memory.current", "active_file ", "inactive_file "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
     "total_active_file ", "total_inactive_file "},
};

/* The number on the line that starts with `key`, or `otherwise` if there is none, as for "max". */
static size_t read_number(const char *folder, const char *name, const char *key, size_t otherwise)
{
    char text[PATH_MAX + 64];
    snprintf(text, sizeof(text), "%s/%s", folder, name);
    FILE *file = fopen(text, "re");
    if (!file) {
        return otherwise;
    }
    size_t number = otherwise;
    while (fgets(text, sizeof(text), file)) {
        if (strncmp(text, key, strlen(key)) == 0) {
            char *end;
            const size_t found = strtoull(text + strlen(key), &end, 10);
            number = end > text + strlen(key) ? found : otherwise;
            break;
        }
    }
    fclose(file);
    return number;
}

/* A container may have its own cgroup at the mount. The folders on the way up are then absent. */
static void apply_cgroups(struct host_memory *memory, const struct hierarchy *names,
                          const char *own)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof(folder), "%s%.*s/", names->mount, (int)strcspn(own, "\n"), own);
    for (char *slash; (slash = strrchr(folder + strlen(names->mount), '/'));) {
        *slash = '\0';
        const size_t limit = read_number(folder, names->limit, "", SIZE_MAX);
        const size_t usage = read_number(folder, names->usage, "", 0);
        const size_t cached = read_number(folder, "memory.stat", names->active_files, 0) +
                              read_number(folder, "memory.stat", names->inactive_files, 0);
        const size_t taken = usage - MIN(cached, usage);
        memory->limit_bytes = MIN(memory->limit_bytes, limit);
        memory->free_bytes = MIN(memory->free_bytes, limit - MIN(taken, limit));
    }
}

struct host_memory host_memory_measure(void)
{
    const size_t ram = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    struct host_memory memory = {
        .limit_bytes = ram,
        .free_bytes = 1024 * read_number("/proc", "meminfo", "MemAvailable:", ram / 1024),
    };
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file) {
        return memory;
    }
    for (char line[PATH_MAX]; fgets(line, sizeof(line), file);) {
        const char *after_id = line + strcspn(line, ":");
        for (size_t i = 0; i < ARRAY_SIZE(HIERARCHIES); i++) {
            const size_t length = strlen(HIERARCHIES[i].controller);
            if (strncmp(after_id, HIERARCHIES[i].controller, length) == 0) {
                apply_cgroups(&memory, &HIERARCHIES[i], after_id + length);
            }
        }
    }
    fclose(file);
    return memory;
}

size_t host_memory_untouched(const void *block, size_t bytes)
{
    const size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE), n_pages = bytes / page_bytes;
    unsigned char *resident = malloc(n_pages + 1);
    char *start = (char *)block - (uintptr_t)block % page_bytes;
    if (resident && mincore(start, n_pages * page_bytes, resident) == 0) {
        for (size_t i = 0; i < n_pages; i++) {
            bytes -= (resident[i] & 1) * page_bytes;
        }
    }
    free(resident);
    return bytes;
}
