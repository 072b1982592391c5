#include <float.h>
#include <string.h>

#include "format/mask.h"
#include "ops/attention/attention.h"
#include "tensor/tensor.h"

static const char *const input_names[] = {"q", "k", "v", "the bias", "the gradient"},
                         *const result_names[] = {"at_q", "at_k", "at_v"};

tw_status tw_check_scale(double scale) {
    if (!(fabs(scale) <= FLT_MAX))
        return TW_FAIL(TW_ERROR_VALUE, "scale is %g, but must be a finite number in f32's range",
                       scale);
    return TW_OK;
}

/* Two operands agree in their leading axes, and along one of the last two (1: the last). */
static tw_status check_pair(const tw_tensor *a, const char *a_name, const tw_tensor *b,
                            const char *b_name, int from_end, const char *what) {
    const bool leading =
        a->rank == b->rank && !memcmp(a->shape, b->shape, (size_t)(a->rank - 2) * sizeof(int64_t));
    if (!leading || a->shape[a->rank - from_end] != b->shape[b->rank - from_end])
        return TW_FAIL(TW_ERROR_VALUE, "%s has shape %s and %s %s: their %s differ", a_name,
                       tw_show_shape(a->rank, a->shape).text, b_name,
                       tw_show_shape(b->rank, b->shape).text, leading ? what : "leading axes");
    return TW_OK;
}

static tw_status check_operand(const tw_tensor *x, const char *name) {
    TW_TRY(tw_check_layout(x, name));
    TW_TRY(tw_check_float(x->dtype, name));
    if (x->rank < 2)
        return TW_FAIL(TW_ERROR_VALUE, "%s has shape %s, but must be [..., length, depth]", name,
                       tw_show_shape(x->rank, x->shape).text);
    if (x->shape[x->rank - 2] > TW_MAX_DIMENSION || x->shape[x->rank - 1] > TW_MAX_DEPTH)
        return TW_FAIL(TW_ERROR_LIMIT,
                       "%s has shape %s, past the limits of %d in length and %d in depth", name,
                       tw_show_shape(x->rank, x->shape).text, TW_MAX_DIMENSION, TW_MAX_DEPTH);
    return TW_OK;
}

tw_status tw_check_attention(const tw_attention_call *call, tw_attention_problem *problem) {
    const tw_tensor *q = call->q, *k = call->k, *v = call->v, *out = call->out;
    const char *name = call->at[0] ? "the gradient" : "out";
    TW_TRY(check_operand(q, "q"));
    TW_TRY(check_operand(k, "k"));
    TW_TRY(check_operand(v, "v"));
    TW_TRY(check_operand(out, name));
    if (k->dtype != q->dtype || v->dtype != q->dtype)
        return TW_FAIL(TW_ERROR_TYPE, "q, k and v must have one type, not %s, %s and %s",
                       tw_dtype_name(q->dtype), tw_dtype_name(k->dtype), tw_dtype_name(v->dtype));
    TW_TRY(check_pair(q, "q", k, "k", 1, "depths"));
    TW_TRY(check_pair(k, "k", v, "v", 2, "lengths"));
    TW_TRY(check_pair(q, "q", out, name, 2, "lengths"));
    TW_TRY(check_pair(v, "v", out, name, 1, "depths"));
    for (int i = 0; call->at[0] && i < 3; i++) {
        const tw_tensor *at = call->at[i], *of = (const tw_tensor *[]){q, k, v}[i];
        TW_TRY(tw_check_layout(at, result_names[i]));
        if (at->dtype != of->dtype || !tw_has_shape(at, of->rank, of->shape))
            return TW_FAIL(at->dtype != of->dtype ? TW_ERROR_TYPE : TW_ERROR_VALUE,
                           "%s must be %s of shape %s, as %s is", result_names[i],
                           tw_dtype_name(of->dtype), tw_show_shape(of->rank, of->shape).text,
                           input_names[i]);
    }
    const int length = q->rank - 2, depth = q->rank - 1;
    *problem = (tw_attention_problem){1,
                                      q->shape[length],
                                      k->shape[length],
                                      q->shape[depth],
                                      v->shape[depth],
                                      q->dtype,
                                      out->dtype,
                                      .rank = (int16_t)length,
                                      .backward = (int16_t)(call->at[0] != NULL)};
    for (int axis = 0; axis < length; axis++)
        problem->items *= problem->shape[axis] = q->shape[axis];
    return TW_OK;
}

tw_status tw_check_attention_memory(const tw_attention_call *call) {
    const bool backward = call->at[0];
    const tw_tensor *inputs[] = {call->q, call->k, call->v, call->bias.rank ? &call->bias : NULL,
                                 backward ? call->out : NULL};
    for (int r = 0; r < (backward ? 3 : 1); r++) {
        const tw_tensor *result = backward ? call->at[r] : call->out;
        const char *name = backward ? result_names[r] : "out";
        TW_TRY(tw_check_output(result, name));
        for (int other = 0; other < r; other++)
            TW_TRY(tw_check_apart(result, name, call->at[other], result_names[other]));
        for (int i = 0; i < TW_COUNT_OF(inputs); i++) {
            TW_TRY(inputs[i] ? tw_check_input(inputs[i], input_names[i]) : TW_OK);
            TW_TRY(inputs[i] ? tw_check_apart(result, name, inputs[i], input_names[i]) : TW_OK);
        }
    }
    return TW_OK;
}

tw_status tw_take_attention_bias(const tw_tensor *bias, const tw_attention_problem *p,
                                 tw_attention_call *call) {
    TW_TRY(tw_check_layout(bias, "the bias"));
    TW_TRY(tw_check_float(bias->dtype, "the bias"));
    tw_tensor *view = &call->bias;
    *view = (tw_tensor){bias->data, bias->dtype, .rank = p->rank + 2};
    memcpy(view->shape, p->shape, sizeof p->shape);
    view->shape[p->rank] = p->queries;
    view->shape[p->rank + 1] = p->keys;
    for (int axis = 0, own = view->rank - bias->rank; axis < bias->rank; axis++, own++) {
        if (own < 0 || (bias->shape[axis] != 1 && bias->shape[axis] != view->shape[own]))
            return TW_FAIL(TW_ERROR_VALUE,
                           "the bias has shape %s, which does not broadcast to the scores' %s",
                           tw_show_shape(bias->rank, bias->shape).text,
                           tw_show_shape(view->rank, view->shape).text);
        view->strides[own] = bias->shape[axis] == 1 ? 0 : bias->strides[axis];
    }
    return TW_OK;
}

/* The last block may be ragged, so a layout fits several sizes: 4 blocks cover 100 keys at 25 or
 * at 32. Only a power of two that divides exactly is taken to be meant. */
static tw_status infer_block(int64_t length, int64_t blocks, const char *what, int64_t *block) {
    if (*block != 0)
        return TW_OK;
    const int64_t size = length > 0 && blocks > 0 ? length / blocks : 1;
    if (length > 0 && blocks != 1 && (size * blocks != length || (size & (size - 1))))
        return TW_FAIL(TW_ERROR_VALUE,
                       "the layout's %" PRId64 " blocks do not divide %" PRId64
                       " %s into a power of two each: give the block size (block_size)",
                       blocks, length, what);
    *block = size;
    return TW_OK;
}

tw_status tw_check_attention_layout(const tw_tensor *layout, const tw_attention_options *options,
                                    tw_attention_problem *p) {
    TW_TRY(tw_check_layout(layout, "the layout"));
    bool broadcasts = layout->rank >= 2 && layout->rank - 2 <= p->rank;
    for (int64_t axis = layout->rank - 3, step = 1; broadcasts && axis >= 0; axis--) {
        const int64_t own = axis + p->rank - (layout->rank - 2), length = layout->shape[axis];
        broadcasts = length == 1 || length == p->shape[own];
        p->layout_steps[own] = length > 1 && layout->strides[axis] ? step : 0;
        step *= p->layout_steps[own] ? length : 1;
    }
    if (!broadcasts)
        return TW_FAIL(TW_ERROR_VALUE,
                       "the layout has shape %s: it needs two axes of blocks, and any before them "
                       "must match q's %s or be 1",
                       tw_show_shape(layout->rank, layout->shape).text,
                       tw_show_shape(p->rank, p->shape).text);
    p->block_rows = options->block_rows;
    p->block_columns = options->block_columns;
    p->causal = (int16_t)(options->causal != 0);
    p->biased = (int16_t)(options->bias != NULL);
    p->scale = isnan(options->scale) ? 1 / sqrt((double)tw_max(p->depth, 1)) : options->scale;
    TW_TRY(infer_block(p->queries, layout->shape[layout->rank - 2], "queries", &p->block_rows));
    TW_TRY(infer_block(p->keys, layout->shape[layout->rank - 1], "keys", &p->block_columns));
    TW_TRY(tw_check_scale(p->scale));
    return tw_check_mask(layout, "the layout", p->queries, p->keys, p->block_rows,
                         p->block_columns);
}
