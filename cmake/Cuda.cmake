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

# enable_language() would fail too, but with pages of output and no advice. This takes the host
# compiler and the flags from where it would.
function(check_host_compiler)
    if(NOT DEFINED CMAKE_CUDA_FLAGS)
        set(CMAKE_CUDA_FLAGS "$ENV{CUDAFLAGS}")
    endif()
    separate_arguments(flags UNIX_COMMAND "${CMAKE_CUDA_FLAGS}")
    if(NOT "$ENV{CUDAHOSTCXX}" STREQUAL "")
        list(APPEND flags "-ccbin=$ENV{CUDAHOSTCXX}")
    elseif(CMAKE_CUDA_HOST_COMPILER)
        list(APPEND flags "-ccbin=${CMAKE_CUDA_HOST_COMPILER}")
    endif()
    set(probe ${PROJECT_BINARY_DIR}/CMakeFiles/host_compiler)
    file(WRITE ${probe}.cu "")
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} ${flags} -c ${probe}.cu -o ${probe}.o
                    RESULT_VARIABLE failed OUTPUT_VARIABLE output ERROR_VARIABLE output)
    if(failed)
        string(REGEX MATCH "[^\n]*(error|fatal)[^\n]*" reason "${output}")
        if(NOT reason)
            set(reason "${failed} ${output}")
        endif()
        # tools/run-demo looks for the second option in this message.
        message(FATAL_ERROR
            "CUDA ${CUDAToolkit_VERSION} cannot compile with this host's C++ compiler:\n${reason}\n"
            "Run cmake again with one of these options:\n"
            "  -DCMAKE_CUDA_HOST_COMPILER=g++-12  (or another compiler that the toolkit accepts)\n"
            "  -DPIXHIST_CUDA=OFF                 (the CPU does the work)\n")
    endif()
endfunction()

set(PIXHIST_HAVE_CUDA ON)
if(NOT CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
check_host_compiler()
include(${CMAKE_CURRENT_LIST_DIR}/CudaArchitectures.cmake)
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static) # So that the programs start on a host with no driver.

# Without fused multiply-adds the GPU rounds exactly as the CPU does.
set(cuda_flags -lineinfo --fmad=false -Xcompiler=-Wall,-Wextra)
if(PIXHIST_WERROR)
    list(APPEND cuda_flags --Werror=all-warnings -Xcompiler=-Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
message(STATUS "pixhist: building the CUDA back end with CUDA ${CUDAToolkit_VERSION}, "
               "for the architectures ${CMAKE_CUDA_ARCHITECTURES}")
