/* The moves of simd.h's contract, one lane at a time, for 16-byte vectors without masks. */

TW_INLINE vec vec_load_part(const void *p, int count) {
    vec x = {0};
    TW_UNROLLED_FOR (i, LANES)
        if (i < count)
            x[i] = real_load((const char *)p + i * REAL_BYTES);
    return x;
}

TW_INLINE vec vec_load_masked(const void *p, uint32_t bits) {
    vec x = {0};
    if (~bits & ((1U << LANES) - 1)) {
        TW_UNROLLED_FOR (i, LANES)
            if (bits >> i & 1)
                x[i] = real_load((const char *)p + i * REAL_BYTES);
    } else {
        memcpy(&x, p, sizeof x);
    }
    return x;
}

TW_INLINE void vec_store_part(void *p, int count, vec x) {
    TW_UNROLLED_FOR (i, LANES)
        if (i < count)
            memcpy((char *)p + i * REAL_BYTES, &(real){x[i]}, sizeof(real));
}

TW_INLINE vec vec_gather(const char *const from[], int width) {
    vec x = {0};
    TW_UNROLLED_FOR (i, LANES)
        x[i] = real_load(from[i / width] + i % width * REAL_BYTES);
    return x;
}
