/* A task costs its instructions plus its traffic. Instructions are counted by kind. A byte is
 * priced by the level that it comes from, which follows from how many bytes pass between two uses
 * of it. Sweeps are compute; packing B and storing C are exchange.
 *
 * The constants are a least-squares fit to the times of some 2,500 plans of pruned layers and
 * graphs, on a Skylake server core. Only their ratios steer the search. */
#include "matmul/cost.h"

/* Cycles in a step. */
static const double FMA = 0.5, FMA_LATENCY = 4, VECTOR_LOAD = 0.72, SCALAR_LOAD = 1;
static const double GATHERED_PIECE = 1.4; /* its index, its load and a blend */
static const double IN_PLACE_LOAD = 0.2;  /* more, as the caller's B may not be aligned */
static const double SPLIT_LOAD = 1;       /* more, where its rows cannot be */
static const double HALF_VECTOR = 0.8;    /* an instruction on one, against a whole one */

/* Cycles round the steps. A loop's end is often mispredicted. */
static const double SWEEP = 400, LOOP_END = 10, WIDE_ROW = 4, SUM_VECTOR = 0.25;
static const double NARROW_ROW = 0.7, NARROW_ELEMENT = 0.3;

/* Cycles in packing and storing. */
static const double MOVED_ROW = 13, MOVED_VECTOR = 0.4, TURNED_VECTOR = 7.5;

/* What a byte weighs, against one that is read and waited for. */
static const double WRITTEN = 1.9, SUMMED = 1.5, STREAMED = 0.75, READ_IN_PLACE = 0.33;
static const double READ_IN_ORDER = 0.15; /* from L2, under a dense kernel's many FMAs */
static const double RUN_START_BYTES = 40; /* lost before a prefetcher takes up a run */
static const double USABLE = 0.75;        /* of a cache, beside what streams through it */

/* One part's work on one slice, with the sizes that the terms need. */
typedef struct {
    const tw_matmul_model *model;
    const tw_choice *choice;
    const tw_work *work;
    double element, vector;     /* bytes */
    double strips, panels;      /* in the slice */
    double strip, panel, slice; /* the bytes in a row of each */
    double vectors;             /* in a row of a strip, weighted by their width */
    double band, block;         /* rows of B, and of sums */
    double fetches;             /* of rows of B, for each strip */
    double stream, footprint;   /* bytes of A, and of all that the task touches */
} task;

/* What a byte from level `l` costs more than one from the level before. */
static double surcharge(const tw_target *target, int l) {
    return 1 / target->level[l].rate - 1 / target->level[l - 1].rate;
}

/* For a byte that is used again after `distance` bytes. No cache forgets all at once. */
static double byte_cycles(const task *t, double distance) {
    const tw_target *target = t->model->target;
    double cycles = 0;
    for (int l = 1; l < target->levels; l++) {
        const double ratio = distance / (USABLE * (double)target->level[l - 1].bytes);
        cycles += surcharge(target, l) * (1 - 1 / (1 + ratio * ratio * ratio));
    }
    return cycles;
}

static bool stored_by_kernel(const task *t) {
    return t->model->problem->c_order == TW_BY_ROWS && !t->choice->kernel->narrow;
}

static double step_instructions(const task *t) {
    const tw_kernel *kernel = t->choice->kernel;
    const double values = t->work->steps * kernel->rows, fmas = values * t->vectors * FMA;
    if (kernel->narrow && kernel->family == TW_SPARSE)
        return fmas + values * GATHERED_PIECE;
    if (kernel->narrow) {
        const double columns = t->strip / t->element;
        return fmas + values * t->vectors / columns * VECTOR_LOAD +
               t->fetches * columns * SCALAR_LOAD;
    }
    const bool ragged = t->model->problem->n % kernel->unit;
    const double load = VECTOR_LOAD + (t->choice->packed ? 0 : ragged ? SPLIT_LOAD : IN_PLACE_LOAD);
    return fmas + t->fetches * t->vectors * load + (t->fetches + values) / 2 * SCALAR_LOAD;
}

static double sweep_instructions(const task *t) {
    const tw_kernel *kernel = t->choice->kernel;
    const double row = kernel->narrow ? NARROW_ROW + NARROW_ELEMENT * t->strip / t->element
                                      : WIDE_ROW + SUM_VECTOR * t->vectors;
    const double group = (1 + kernel->sharing) * LOOP_END + kernel->rows * row;
    return t->strips * (fmax(step_instructions(t), t->work->steps * FMA_LATENCY) +
                        t->work->groups * group + t->work->sweeps * SWEEP);
}

/* For each fetch of a row of B, but for the first one of a row that is read in place. */
static double fetch_cycles(const task *t) {
    const tw_choice *choice = t->choice;
    const tw_profile *profile = t->model->profile;
    const tw_target *target = t->model->target;
    const bool dense = choice->kernel->family == TW_DENSE;
    double room = t->strip, first_uses = 0, cycles = 0;
    if (!choice->packed) {
        /* Rows that lie a power of two apart use only some of a cache's sets. */
        const int64_t b_row = t->model->problem->n * tw_element_bytes(choice);
        room = fmax(room, (double)(b_row & -b_row));
        first_uses = (double)profile->used / fmax((double)profile->pattern->entries, 1);
    }
    for (int l = 1; l < target->levels; l++) {
        const double rows = USABLE * (double)target->level[l - 1].bytes / room;
        const double misses = dense ? (t->band > rows) * (l > 1 ? 1 : READ_IN_ORDER)
                                    : tw_expected_misses(profile, rows * (double)choice->bands);
        cycles += fmax(misses - first_uses, 0) * surcharge(target, l);
    }
    return cycles *
           (dense ? t->strip
                  : fmax(t->strip, TW_CACHE_LINE) + (choice->packed ? 0 : 2 * RUN_START_BYTES));
}

/* B's rows, the sums between bands, and A's stream, which is read again for each strip. */
static double sweep_traffic(const task *t) {
    const double of_sweep = t->stream / fmax(t->work->sweeps, 1), rows = t->block + t->band;
    double sums = 0;
    if (t->choice->bands > 1 || !stored_by_kernel(t))
        sums = t->work->groups * t->choice->kernel->rows * t->strip *
               byte_cycles(t, of_sweep + rows * t->panel);
    const double stream =
        byte_cycles(t, t->footprint) +
        (t->panels - 1) * byte_cycles(t, t->stream + (t->footprint - t->stream) / t->panels) +
        (t->strips - t->panels) * byte_cycles(t, of_sweep + rows * t->strip);
    return t->strips * (t->fetches * fetch_cycles(t) + SUMMED * sums) +
           STREAMED * t->stream * stream;
}

/* For copying `rows` rows of the slice between one of the caller's arrays and scratch. */
static double copy_instructions(const task *t, tw_order order, double rows) {
    const double vectors = ceil(t->strip / t->vector);
    const bool one_run =
        t->strip < TW_CACHE_LINE && t->strip == (double)t->model->problem->n * t->element;
    const double row = order == TW_SCATTERED    ? t->strip / t->element * SCALAR_LOAD + MOVED_ROW
                       : order == TW_BY_COLUMNS ? vectors * TURNED_VECTOR
                       : one_run                ? t->strip / t->vector * MOVED_VECTOR
                                                : vectors * MOVED_VECTOR + MOVED_ROW;
    return rows * t->strips * row;
}

/* For `rows` rows of the slice, `at_once` at a time, in one of the caller's arrays of `all` rows.
 */
static double far_traffic(const task *t, tw_order order, double rows, double at_once, int64_t all) {
    const double run = order == TW_BY_ROWS ? t->panel : fmax(at_once, 1) * t->element;
    const double line = (double)(order == TW_BY_ROWS ? t->model->problem->n : all) * t->element;
    return rows * t->slice * byte_cycles(t, t->footprint) *
           (run < line ? 1 + RUN_START_BYTES / run : 1);
}

static double exchange(const task *t) {
    const tw_matmul_problem *problem = t->model->problem;
    const tw_work *work = t->work;
    double cycles = WRITTEN * far_traffic(t, problem->c_order, work->rows, t->block, problem->m);
    if (!stored_by_kernel(t))
        cycles += copy_instructions(t, problem->c_order, work->rows);
    if (!t->choice->packed)
        return cycles +
               READ_IN_PLACE * far_traffic(t, TW_BY_ROWS, fmin(t->band, work->steps), 0, 0);
    return cycles + copy_instructions(t, problem->b_order, work->packed_rows) +
           far_traffic(t, problem->b_order, work->packed_rows, t->band, problem->k) +
           work->packed_rows * t->slice * byte_cycles(t, t->band * t->panel);
}

tw_cycles tw_price_work(const tw_matmul_model *model, const tw_choice *choice, const tw_work *work,
                        int64_t columns, double limit) {
    const tw_kernel *kernel = choice->kernel;
    if (columns == 0)
        return (tw_cycles){0};
    const double used = (double)model->profile->used, bands = (double)choice->bands;
    task t = {.model = model,
              .choice = choice,
              .work = work,
              .element = (double)tw_element_bytes(choice),
              .vector = tw_isa_vector_bytes(kernel->set->isa),
              .strips = (double)tw_ceil_div(columns, choice->strip),
              .panels = (double)tw_ceil_div(columns, choice->panel),
              .band = used / bands,
              .block = work->rows / fmax(work->sweeps / bands, 1),
              .fetches = work->steps * tw_indices_per_step(kernel) - work->shared_steps,
              .stream = tw_stream_bytes(choice, work)};
    t.slice = (double)columns * t.element;
    t.strip = (double)tw_round_up(columns, kernel->unit) * t.element / t.strips;
    t.panel = t.strip * t.strips / t.panels;
    t.vectors =
        t.strip / t.vector * (t.vector < tw_isa_vector_bytes(model->target->isa) ? HALF_VECTOR : 1);
    t.footprint = t.stream + (work->rows + used) * t.slice +
                  ((bands > 1 ? t.block : 0) + (choice->packed ? t.band : 0)) * t.panel;
    if (model->target->flops_f32 > 0) {
        const double flops = 2 * work->steps * kernel->rows * t.strips * t.strip / t.element;
        return (tw_cycles){.exchange = work->packed_rows * t.slice / model->target->exchange_rate,
                           .compute =
                               tw_half_peak_cycles(model->target, model->problem->dtype, flops)};
    }
    const double instructions = sweep_instructions(&t);
    if (instructions > limit)
        return (tw_cycles){.compute = instructions};
    return (tw_cycles){.exchange = exchange(&t), .compute = instructions + sweep_traffic(&t)};
}

/* The bytes that one tile writes. */
static double share_of_c(const tw_matmul_model *model, const tw_choice *choice) {
    return (double)model->problem->m * (double)model->problem->n *
           (double)tw_element_bytes(choice) / (double)(choice->parts * choice->n_split);
}

static bool fills_half_of(const tw_matmul_model *model, int level, double bytes) {
    return level < model->target->levels - 1 &&
           2 * bytes > (double)model->target->level[level].bytes;
}

/* Neighbouring rows share columns, which the dense family needs. For the direct one they are also
 * one run of C, which beats fewer mispredictions once C is out of the cache. */
bool tw_sorting_pays(const tw_matmul_model *model, const tw_choice *choice) {
    if (choice->kernel->family != TW_DIRECT)
        return choice->kernel->family == TW_SPARSE;
    return choice->strip * tw_element_bytes(choice) <= TW_CACHE_LINE ||
           !fills_half_of(model, 1, share_of_c(model, choice));
}

bool tw_prefetching_pays(const tw_matmul_model *model, const tw_choice *choice) {
    if (choice->kernel->family != TW_DIRECT)
        return fills_half_of(model, 1, share_of_c(model, choice));
    const double row = (double)model->problem->n * (double)tw_element_bytes(choice);
    return fills_half_of(model, 2, (double)model->profile->used * row / (double)choice->n_split);
}
