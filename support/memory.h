/* memory.h - how much host memory this process may have before the kernel kills it. That is bound
 * by the machine's RAM, and by the limit of its cgroup (v1 or v2) and of each cgroup above. */
#pragma once
#include <stddef.h>

struct host_memory {
    size_t limit_bytes;
    size_t free_bytes; /* What anyone has taken is left out, except for cached files. */
};

struct host_memory host_memory_measure(void);

/* How much of a block the kernel has yet to find pages for. */
size_t host_memory_untouched(const void *block, size_t bytes);
