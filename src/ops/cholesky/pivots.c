#include "ops/cholesky/pivots.h"

#include "format/element.h"

tw_pivots tw_read_pivots(const char *first, tw_dtype dtype, int64_t stride, int64_t order) {
    tw_pivots pivots = TW_NO_PIVOTS;
    for (int64_t i = 0; i < order; i++)
        tw_take_pivot(&pivots, tw_get_real(first + i * stride, dtype, 0), false);
    return pivots;
}

void tw_record_pivots(const tw_cholesky_call *call, const tw_item_group *group, int64_t member,
                      const tw_pivots *pivots) {
    const tw_operand *info = &call->operands[TW_INFO], *logdet = &call->operands[TW_LOGDET];
    const int64_t *at = group->at, *strides = call->items.axes[0].strides;
    if (info->data)
        tw_set_integer(info->data + at[TW_INFO] + member * strides[TW_INFO], info->dtype,
                       pivots->info);
    if (logdet->data)
        tw_set_real(logdet->data + at[TW_LOGDET] + member * strides[TW_LOGDET], logdet->dtype, 0,
                    tw_logdet_of(pivots));
    if (!pivots->info)
        return;
    const int64_t index = at[TW_INDEX] + member * strides[TW_INDEX];
    const int64_t failure = index * (call->problem.order + 1) + pivots->info;
    int64_t least = *call->failure;
    while (failure < least && !atomic_compare_exchange_weak(call->failure, &least, failure))
        continue;
}
