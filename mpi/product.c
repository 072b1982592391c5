/* The public calls for distributed products. */
#include "product.h"

#include <string.h>

#include "ops/spmm/call.h"
#include "rows.h"
#include "tensor/tensor.h"

static const tw_operation operation = {"distributed matmul", .describe = tw_describe_ranks,
                                       .clear = tw_clear_ranks, .config_keys = "ending"};

static void clear_product(tw_mpi_plan *plan) {
    tw_mpi_product *p = (tw_mpi_product *)plan;
    for (tw_hop *hop = p->hops; hop < p->hops + p->hop_count; hop++) {
        tw_plan_free(hop->make);
        free(hop->list);
        tw_tensor_free(&hop->out);
        tw_tensor_free(&hop->in);
    }
    tw_clear_split(&p->split);
}

/* Checks the local product, as tw_matmul would. */
static tw_status check_shapes(int64_t b_rows, int64_t c_rows, const tw_tensor *b,
                              const tw_tensor *c, tw_product_problem *problem, tw_spmm_call *call) {
    TW_TRY(tw_check_rows(b, b_rows, "the dense operand"));
    TW_TRY(tw_check_rows(c, c_rows, "the output"));
    if (b->rank > 2)
        return TW_FAIL(TW_ERROR_VALUE,
                       "the dense operand has shape %s: put a batch side by side in a matrix",
                       tw_show_shape(b->rank, b->shape).text);
    return tw_check_spmm_shapes(c_rows, b_rows, TW_LEFT, TW_NO_INT8, b, c, problem, call);
}

static tw_status take_arguments(tw_mpi_product *p, const tw_mpi_matrix *a, bool transposed,
                                const tw_tensor *b, const tw_tensor *c) {
    tw_product_problem problem;
    TW_TRY(check_shapes(a->axis[!transposed].share.held, a->axis[transposed].share.held, b, c,
                        &problem, &(tw_spmm_call){0}));
    tw_matmul_options host = TW_MATMUL_OPTIONS_INIT;
    TW_TRY(tw_take_options(&host, p->plan.options.host, "host"));
    if (host.partition || host.partitioner)
        return TW_FAIL(TW_ERROR_VALUE, "host plans take no partition: give it when distributing");
    if (p->plan.options.ending && !transposed)
        return TW_FAIL(TW_ERROR_VALUE, "only the transposed product has an ending");
    p->b = *b;
    p->c = *c;
    p->working = host.partials == TW_F64 ? TW_F64 : problem.partials;
    p->transposed = transposed;
    return TW_OK;
}

static tw_status check_uniform(const tw_mpi_product *p) {
    const tw_group *g = p->plan.group;
    TW_TRY(tw_check_tensors_uniform(g, &p->b, 0, "the dense operand"));
    const tw_uniform facts[] = {{"the output's type", p->c.dtype, true},
                                {"the partials' type", p->working, true},
                                {"whether the matrix is transposed", p->transposed, true}};
    return tw_check_uniform(g, facts, TW_COUNT_OF(facts));
}

/* Each rank begins with its neighbour, so that they do not all send to rank 0 first. */
tw_status tw_add_hop(tw_mpi_product *p, const tw_route *route, bool backwards, tw_dtype dtype) {
    const tw_group *g = p->plan.group;
    tw_exchange *x = &p->plan.exchanges[p->hop_count];
    tw_hop *hop = &p->hops[p->hop_count++];
    const int64_t *out = backwards ? route->from : route->to,
                  *in = backwards ? route->to : route->from;
    TW_TRY(tw_create_rows(&p->b, dtype, out[g->size], &hop->out));
    TW_TRY(tw_create_rows(&p->b, dtype, in[g->size], &hop->in));
    const int64_t row = tw_row_bytes(&hop->out);
    p->plan.held_bytes += (out[g->size] + in[g->size]) * row;
    for (int step = 0; step < g->size; step++) {
        const int peer = (g->rank + step) % g->size;
        TW_TRY(tw_add_peer(x, peer, (char *)hop->out.data + out[peer] * row,
                           (out[peer + 1] - out[peer]) * row, (char *)hop->in.data + in[peer] * row,
                           (in[peer + 1] - in[peer]) * row));
    }
    return TW_OK;
}

/* Owners send the requested rows of B. The columns of `far` are in the order of arrival. */
static tw_status plan_halo_exchange(tw_mpi_product *p, const tw_mpi_matrix *a, tw_sparse **far) {
    TW_TRY(tw_add_hop(p, &a->halo, true, p->b.dtype));
    int64_t *list = p->hops[0].list = tw_allocate(a->halo.arriving, sizeof *list);
    if (!list)
        return TW_ERROR_MEMORY;
    memcpy(list, a->send_list, (size_t)a->halo.arriving * sizeof *list);
    p->plan.held_bytes += a->halo.arriving * (int64_t)sizeof *list;
    TW_TRY(tw_take_rows(&(tw_sparse){a->off_diagonal->csr, true}, a->halo.order, a->halo.leaving,
                        far));
    (*far)->transposed = true;
    return TW_OK;
}

static json_t *describe(const tw_mpi_product *p, const tw_mpi_matrix *a) {
    const tw_group *g = a->group;
    const int64_t own = tw_sparse_entries(a->own) + tw_sparse_entries(a->off_diagonal),
                  entries = tw_prefix_sum(g, own, NULL),
                  cut = tw_prefix_sum(g, a->halo.leaving, NULL);
    int64_t most;
    MPI_Allreduce(&own, &most, 1, MPI_INT64_T, MPI_MAX, g->comm);
    /* clang-format off */
    json_t *facts = json_pack("{sI sI sI sI ss ss ss sb ss sI sf}",
                              "m", (json_int_t)a->axis[p->transposed].share.length,
                              "k", (json_int_t)a->axis[!p->transposed].share.length,
                              "n", (json_int_t)(p->b.rank > 1 ? p->b.shape[1] : 1),
                              "entries", (json_int_t)entries,
                              "dtype", tw_dtype_name(p->b.dtype),
                              "output", tw_dtype_name(p->c.dtype),
                              "partials", tw_dtype_name(p->working),
                              "transposed", p->transposed,
                              "partitioner", a->partitioner,
                              "cut", (json_int_t)cut,
                              "imbalance", most ? (double)most * g->size / (double)entries - 1 : 0);
    /* clang-format on */
    if (p->transposed)
        tw_merge(&facts, tw_describe_ending(p->ending, p->ending_cycles));
    return facts;
}

/* A copy reads and writes memory. */
static double copying_cycles(const tw_target *target, const tw_tensor *rows) {
    const double bytes = (double)tw_bytes_of(rows);
    return 2 * bytes / tw_level_for(target, bytes)->rate;
}

/* The steps are those of multiply(). */
static tw_status price(tw_mpi_product *p, const tw_mpi_matrix *a) {
    tw_mpi_plan *plan = &p->plan;
    const tw_split *s = &p->split;
    const double made = p->transposed ? tw_charge_host_plan(plan, p->hops[0].make)
                                      : copying_cycles(&plan->network, &p->hops[0].out);
    const double interior = tw_charge_host_plan(plan, s->interior),
                 near = tw_charge_host_plan(plan, s->near),
                 far = tw_charge_host_plan(plan, s->far) +
                       copying_cycles(&plan->network, &s->accumulators);
    plan->held_bytes += tw_bytes_of(&s->accumulators) + tw_bytes_of(&s->bias);
    const bool detour = p->hop_count > 1;
    tw_step steps[5], *step = steps;
    *step++ = (tw_step){p->transposed ? "make partials" : "pack", NULL, made, 0};
    *step++ = (tw_step){"own entries", &plan->exchanges[0], detour ? interior : interior + near, 0};
    if (detour) {
        *step++ = (tw_step){"add", NULL, 0, tw_charge_host_plan(plan, p->hops[1].make)};
        *step++ = (tw_step){"own boundary", &plan->exchanges[1], near, 0};
    }
    *step++ = p->transposed ? (tw_step){"add partials", NULL, 0, far}
                            : (tw_step){"off_diagonal entries", NULL, far, 0};
    return tw_price_plan(plan, steps, (int)(step - steps), tw_bytes_of(&p->b) + tw_bytes_of(&p->c),
                         describe(p, a));
}

static tw_status plan_product(tw_mpi_product *p, const tw_mpi_matrix *a) {
    TW_TRY(tw_register_plan(&p->plan));
    TW_TRY(check_uniform(p));
    tw_sparse *far = NULL;
    tw_status status =
        p->transposed ? tw_plan_partials(p, a, &far) : plan_halo_exchange(p, a, &far);
    if (status == TW_OK)
        status = tw_plan_split(&(tw_sparse){a->own->csr, p->transposed}, far, &p->b,
                               &p->hops[p->hop_count - 1].in, &p->c, p->working,
                               p->plan.options.host, &p->split);
    tw_sparse_free(far);
    TW_TRY(tw_agree(a->group, status));
    return price(p, a);
}

tw_status tw_mpi_plan_matmul(const tw_mpi_matrix *a, int transposed, const tw_tensor *b,
                             const tw_tensor *c, const tw_mpi_options *options, tw_mpi_plan **out) {
    TW_REQUIRE(a);
    tw_mpi_plan *plan = NULL;
    tw_status status = out ? tw_create_mpi_plan(sizeof(tw_mpi_product), a->group, &operation,
                                                clear_product, options, &plan)
                           : TW_FAIL(TW_ERROR_VALUE, "out is NULL");
    if (status == TW_OK)
        status = take_arguments((tw_mpi_product *)plan, a, transposed, b, c);
    status = tw_begin(a->group, status, TW_PLANNING_PRODUCT, a->number);
    if (status == TW_OK)
        status = plan_product((tw_mpi_product *)plan, a);
    if (status == TW_OK)
        *out = plan;
    else
        tw_mpi_plan_free(plan);
    return status;
}

static tw_status check_call(const tw_mpi_product *p, const tw_epilogue *epilogue,
                            tw_split_call *call) {
    TW_TRY(tw_check_mpi_plan(&p->plan, &operation));
    const tw_tensor *b = call->b, *c = call->c;
    tw_product_problem problem;
    tw_spmm_call bound;
    TW_TRY(check_shapes(p->b.shape[0], p->c.shape[0], b, c, &problem, &bound));
    if (b->dtype != p->b.dtype || c->dtype != p->c.dtype)
        return TW_FAIL(TW_ERROR_TYPE,
                       "the dense operands hold %s and %s, but the plan is for %s and %s",
                       tw_dtype_name(b->dtype), tw_dtype_name(c->dtype), tw_dtype_name(p->b.dtype),
                       tw_dtype_name(p->c.dtype));
    if (b->rank != p->b.rank || tw_row_bytes(b) != tw_row_bytes(&p->b))
        return TW_FAIL(TW_ERROR_VALUE, "the dense operand has shape %s, but the plan is for %s",
                       tw_show_shape(b->rank, b->shape).text,
                       tw_show_shape(p->b.rank, p->b.shape).text);
    TW_TRY(tw_bind_spmm(&problem, epilogue, &bound));
    if (bound.normalises || tw_needs_store_kernel(&bound.epilogue))
        return TW_FAIL(TW_ERROR_VALUE,
                       "across ranks an epilogue has only alpha, beta, a bias and a clamp");
    call->h = &p->hops[p->hop_count - 1].in;
    return tw_take_options(&call->epilogue, epilogue, "epilogue");
}

static tw_status fill(const tw_hop *hop, const tw_tensor *operand, const tw_run_options *run) {
    if (hop->make)
        return tw_run_matmul(hop->make, operand, &hop->out, NULL, run);
    tw_copy_rows((tw_row_list){operand, hop->list, 0}, (tw_row_list){&hop->out, NULL, 0},
                 hop->out.shape[0]);
    return TW_OK;
}

/* A rank whose host plan fails still sends and receives, or the others would wait for ever. */
static tw_status multiply(const tw_mpi_product *p, const tw_split_call *call) {
    const tw_exchange *x = p->plan.exchanges;
    tw_status status = fill(&p->hops[0], call->b, call->run);
    tw_start_exchange(x);
    tw_progress_exchange(x);
    if (status == TW_OK)
        status = tw_multiply_interior(&p->split, call);
    if (p->hop_count > 1) {
        tw_wait_exchange(x++);
        if (status == TW_OK)
            status = fill(&p->hops[1], &p->hops[0].in, call->run);
        tw_start_exchange(x);
    }
    tw_progress_exchange(x);
    if (status == TW_OK)
        status = tw_begin_boundary(&p->split, call);
    tw_wait_exchange(x);
    return status == TW_OK ? tw_finish_boundary(&p->split, call) : status;
}

tw_status tw_mpi_run_matmul(tw_mpi_plan *plan, const tw_tensor *b, const tw_tensor *c,
                            const tw_epilogue *epilogue, const tw_run_options *run) {
    TW_REQUIRE(plan);
    const tw_mpi_product *p = (const tw_mpi_product *)plan;
    tw_split_call call = {b, NULL, c, TW_EPILOGUE_INIT, run};
    TW_TRY(tw_begin(plan->group, check_call(p, epilogue, &call), TW_RUNNING, plan->number));
    return tw_agree(plan->group, multiply(p, &call));
}
