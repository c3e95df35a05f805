/* fake_files.h - keeps a fuzzer from reading whatever paths it invents. The linker sends the
 * settings' file readers here: every text file is the rest of the input, and every key is good. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Makes what follows the input's first zero byte the contents of every file.
 * Returns the number of bytes before it. */
size_t fake_files_take(const uint8_t *data, size_t bytes);
