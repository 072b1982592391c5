/* Single elements at any alignment, for code that is not a kernel. */
#ifndef TW_FORMAT_ELEMENT_H
#define TW_FORMAT_ELEMENT_H

#include <stdbool.h>
#include <string.h>

#include "tilewise.h"

static inline bool tw_is_real(tw_dtype dtype) {
    return dtype == TW_F32 || dtype == TW_F64;
}

static inline double tw_get_real(const void *array, tw_dtype dtype, int64_t i) {
    if (dtype == TW_F32) {
        float value;
        memcpy(&value, (const char *)array + i * (int64_t)sizeof value, sizeof value);
        return value;
    }
    double value;
    memcpy(&value, (const char *)array + i * (int64_t)sizeof value, sizeof value);
    return value;
}

static inline void tw_set_real(void *array, tw_dtype dtype, int64_t i, double value) {
    float rounded = (float)value;
    if (dtype == TW_F32)
        memcpy((char *)array + i * (int64_t)sizeof rounded, &rounded, sizeof rounded);
    else
        memcpy((char *)array + i * (int64_t)sizeof value, &value, sizeof value);
}

/* An element of any type. */
double tw_get_number(const void *element, tw_dtype dtype);

#endif
