#include "tensor/nest.h"

void tw_clear_nest(tw_nest *nest) {
    nest->depth = 0;
    nest->outer_count = 1;
    nest->loops[0] = (tw_loop){.length = 1};
}

bool tw_broadcast(const tw_tensor *x, int core, int rank, int64_t *shape) {
    for (int back = 0; back < rank; back++) {
        const int64_t own = tw_batch_length(x, core, back), before = shape[rank - 1 - back];
        if (own != 1 && before != 1 && own != before)
            return false;
        shape[rank - 1 - back] = own == 1 ? before : own;
    }
    return true;
}

static bool can_fuse(const tw_loop *inner, const tw_loop *outer) {
    for (int64_t i = 0, reach; i < TW_NEST_OPERANDS; i++)
        if (!tw_multiply(inner->strides[i], inner->length, &reach) || reach != outer->strides[i])
            return false;
    return true;
}

void tw_add_loop(tw_nest *nest, tw_loop loop) {
    if (loop.length == 1)
        return;
    int place = 0;
    while (place < nest->depth && !can_fuse(&nest->loops[place], &loop))
        place++;
    if (place < nest->depth) {
        nest->loops[place].length *= loop.length;
        loop = nest->loops[place];
    } else {
        nest->depth++;
    }
    const bool longest = loop.length > nest->loops[0].length;
    nest->loops[place] = longest ? nest->loops[0] : loop;
    nest->loops[longest ? 0 : place] = loop;
    nest->outer_count = 1;
    for (int i = 1; i < nest->depth; i++)
        nest->outer_count *= nest->loops[i].length;
}

void tw_add_outer_offsets(const tw_nest *nest, int64_t outer, tw_nest_group *group) {
    for (const tw_loop *loop = nest->loops + 1; loop < nest->loops + nest->depth; loop++) {
        for (int i = 0; i < TW_NEST_OPERANDS; i++)
            group->at[i] += outer % loop->length * loop->strides[i];
        outer /= loop->length;
    }
}
