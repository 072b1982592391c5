/* A matrix's values in a layout's order: padding everywhere, and then each entry in its place. */
#include "format/arrays.h"
#include "format/element.h"
#include "matmul/layout.h"

/* Adding zero turns a stored -0.0, which would pass for padding, into +0.0. */
static inline void scatter(const tw_layout layout, tw_dtype place_type, const void *from,
                           tw_dtype given, const int64_t *origins, void *values, tw_dtype wanted) {
    const int64_t count = tw_layout_places(&layout);
    for (int64_t i = 0; count > layout.entries && i < count; i++)
        tw_set_real(values, wanted, i, -0.0);
    for (int64_t entry = 0; entry < layout.entries; entry++) {
        const double value = tw_get_real(from, given, origins ? origins[entry] : entry);
        tw_set_real(values, wanted, tw_get_index(layout.places, place_type, entry),
                    wanted == TW_F32 ? (float)value + 0.0F : value + 0.0);
    }
}

void tw_pack_values(const tw_layout *layout, const void *from, tw_dtype dtype,
                    const int64_t *origins, void *values) {
    const tw_dtype wanted = layout->choice.kernel->set->dtype;
    if (layout->place_type == TW_I32 && dtype == TW_F32 && wanted == TW_F32)
        scatter(*layout, TW_I32, from, TW_F32, origins, values, TW_F32);
    else
        scatter(*layout, layout->place_type, from, dtype, origins, values, wanted);
}
