# Sets PIXHIST_HAVE_CUDA and enables the language when a toolkit of version 12 or later is found.
set(PIXHIST_HAVE_CUDA OFF)
if(PIXHIST_CUDA)
    # Unlike check_language(), this finds an nvcc that is off PATH and does not cache a miss.
    find_package(CUDAToolkit 12 QUIET)
endif()
if(NOT PIXHIST_CUDA OR NOT CUDAToolkit_FOUND)
    message(STATUS "pixhist: building without the CUDA back end")
    return()
endif()

set(PIXHIST_HAVE_CUDA ON)
if(NOT CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    # Machine code for Turing to Hopper; the driver compiles the PTX for anything newer.
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
endif()
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static) # So that the programs start on a host with no driver.

# Without fused multiply-adds the GPU rounds exactly as the CPU does.
set(cuda_flags -lineinfo --fmad=false -Xcompiler=-Wall,-Wextra)
if(PIXHIST_WERROR)
    list(APPEND cuda_flags --Werror=all-warnings -Xcompiler=-Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
message(STATUS "pixhist: building the CUDA back end with CUDA ${CUDAToolkit_VERSION}")
