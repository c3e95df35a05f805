/* random.h - a small seeded generator (SplitMix64) for simulations and tests. Not for secrets. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct random {
    uint64_t state; /* The seed, to begin with. */
};

#define RANDOM_INCREMENT UINT64_C(0x9e3779b97f4a7c15)

static inline uint64_t random_next(struct random *random)
{
    uint64_t bits = random->state += RANDOM_INCREMENT;
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return bits ^ (bits >> 31);
}

/* As `n` calls of random_next() would. */
static inline void random_skip(struct random *random, uint64_t n)
{
    random->state += n * RANDOM_INCREMENT;
}

/* The seed of an independent stream for each value. */
static inline uint64_t random_mix(uint64_t seed, uint64_t value)
{
    struct random outer = {seed};
    struct random inner = {random_next(&outer) ^ value};
    return random_next(&inner);
}

/* Uniform in [0, bound). */
static inline uint32_t random_below(struct random *random, uint32_t bound)
{
    return (uint32_t)(((random_next(random) >> 32) * bound) >> 32);
}

/* Uniform in [0, 1). */
static inline double random_unit(struct random *random)
{
    return (double)(random_next(random) >> 11) * 0x1p-53;
}

static inline bool random_chance(struct random *random, double probability)
{
    return random_unit(random) < probability;
}
