/* Seeded numbers that are the same on every machine. */
#ifndef TW_BASE_RANDOM_H
#define TW_BASE_RANDOM_H

#include <stdint.h>

/* The finaliser of Steele, Lea and Flood's SplitMix generator. */
static inline uint64_t tw_mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

static inline int64_t tw_random_below(uint64_t *state, int64_t limit) {
    return (int64_t)((tw_mix(*state += 0x9e3779b97f4a7c15) >> 32) * (uint64_t)limit >> 32);
}

#endif
