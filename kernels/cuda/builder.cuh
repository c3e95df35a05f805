/* builder.cuh - makes the CUDA back end's objects. */
#pragma once
#include "kernels/cuda/gpu.cuh"

/* Runs a chain of set-up calls up to the first that fails. */
struct builder {
    cudaError_t status = cudaSuccess;
    size_t device_bytes = 0; /* Allocated so far. */

    template <typename Call>
    void then(Call call)
    {
        status = status == cudaSuccess ? call() : status;
    }
    template <typename Handle, typename Create>
    void make(Handle &handle, Create create)
    {
        typename Handle::pointer made = nullptr;
        then([&] { return create(&made); });
        handle.reset(made);
    }
    template <typename T>
    void allocate(device_array<T> &array, size_t bytes)
    {
        make(array, [&](T **made) { return cudaMalloc(made, bytes); });
        device_bytes += bytes;
    }
    template <typename T>
    void allocate(pinned_array<T> &array, size_t bytes)
    {
        make(array, [&](T **made) { return cudaMallocHost(made, bytes); });
    }
    template <typename T>
    void allocate_zeroed(device_array<T> &array, size_t bytes, cudaStream_t stream)
    {
        allocate(array, bytes);
        then([&] { return cudaMemsetAsync(array.get(), 0, bytes, stream); });
        then([&] { return cudaStreamSynchronize(stream); });
    }
    template <typename T>
    T *upload(device_array<T> &array, const T *from, size_t length, cudaStream_t stream)
    {
        allocate(array, length * sizeof(T));
        copy(array.get(), from, length * sizeof(T), stream);
        return array.get();
    }
    void copy(void *to, const void *from, size_t bytes, cudaStream_t stream)
    {
        then([&] { return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream); });
        then([&] { return cudaStreamSynchronize(stream); });
    }
    void create(stream_handle &stream, int priority = 0)
    {
        make(stream, [=](cudaStream_t *made) {
            return cudaStreamCreateWithPriority(made, cudaStreamNonBlocking, priority);
        });
    }
    void create(event_handle &event)
    {
        make(event, [](cudaEvent_t *made) {
            return cudaEventCreateWithFlags(made, cudaEventDisableTiming | cudaEventBlockingSync);
        });
    }

    /* Hands the object over if all went well. */
    template <typename T, typename Out>
    int finish(std::unique_ptr<T> &object, Out **out, const char *action, error *error)
    {
        const int err = check(status, action, error);
        if (!err) {
            *out = object.release();
        }
        return err;
    }
};
