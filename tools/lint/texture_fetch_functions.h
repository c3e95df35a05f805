/* For clang-tidy alone. Clang 14 includes a header of this name, which CUDA 12 no longer has, so it
 * is also the place to declare the cache hints that this clang does not know. */
#pragma once

template <typename T>
__attribute__((device)) T __ldcg(const T *address);
template <typename T>
__attribute__((device)) T __ldcs(const T *address);
template <typename T>
__attribute__((device)) void __stcg(T *address, T value);
template <typename T>
__attribute__((device)) void __stcs(T *address, T value);
