/* copy.h - a copy for data that a device will read next. */
#pragma once
#include <stddef.h>

/* memcpy(), but a large copy goes straight to memory. A GPU fetches from there faster and more
 * steadily than from lines that lie modified in a core's cache, and the core need not read them
 * first. Other threads see the bytes as they would after memcpy(). */
void copy_past_cache(void *restrict to, const void *restrict from, size_t bytes);
