/* trace.h - named ranges for Nsight Systems. They cost a test and a branch unless it is attached,
 * and nothing in a build without CUDA. Ranges nest, and end on the thread that began them. */
#pragma once

#ifdef PIXHIST_HAVE_NVTX
#include <nvtx3/nvToolsExt.h>
#define trace_begin(name) ((void)nvtxRangePushA(name))
#define trace_end() ((void)nvtxRangePop())
#else
#define trace_begin(name) ((void)0)
#define trace_end() ((void)0)
#endif
