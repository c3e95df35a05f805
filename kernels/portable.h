/* portable.h - marks arithmetic that is written once and compiled for both the CPU and the GPU. */
#pragma once

#ifdef __CUDACC__
#define PORTABLE static __host__ __device__ __forceinline__
#else
#define PORTABLE static inline
#endif
