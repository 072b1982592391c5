/* A task is instructions and traffic. Instructions are counted by kind. Traffic is priced by where
 * the data lies, which follows from how many bytes pass between two uses of it. Within a sweep the
 * two overlap, though never perfectly; packing B and storing C are exchange. */
#include "matmul/cost.h"

double K[48] = {0.6, 0.9, 1.0, 4, 1.6, 8, 3, 1, 3, 2, 200, 3, 1.5, 3, 1.5, 0.3, 0.6, 1.5, 1, 0.5, 128, 0.7, 1, 0.5, 0.8};
#define FMA K[0]
#define VECTOR_LOAD K[1]
#define SCALAR_LOAD K[2]
#define FMA_LATENCY K[3]
#define GATHERED_PIECE K[4]
#define GROUP K[5]
#define WIDE_ROW K[6]
#define SUM_VECTOR K[7]
#define NARROW_ROW K[8]
#define NARROW_ELEMENT K[9]
#define SWEEP K[10]
#define MOVED_ROW K[11]
#define MOVED_VECTOR K[12]
#define TURNED_VECTOR K[13]
#define WRITE_BACK K[14]
#define UNHIDDEN K[15]
#define USABLE K[16]
#define SUMS_TRAFFIC K[17]
#define STREAM_TRAFFIC K[18]
#define IN_PLACE_TRAFFIC K[19]
#define RUN_START_BYTES K[20]
#define HALF_VECTOR K[21]
#define SHARED_LOOP K[22]
#define SPLIT_LOAD K[23]
#define USABLE2 K[24]

/* One part's work on one slice, with the sizes that every term needs. */
typedef struct {
    const tw_matmul_model *model;
    const tw_choice *choice;
    const tw_work *work;
    double strips, panels;          /* in the slice */
    double strip, panel, slice;     /* the bytes in a row of each */
    double vectors, per_vector;     /* in a row of a strip, and what an instruction on one weighs */
    double band, block;             /* rows of B, and of sums */
    double stream, footprint;       /* bytes of A, and of all that the task touches */
} task;

static double overlap(double a, double b) {
    return fmax(a, b) + UNHIDDEN * fmin(a, b);
}

/* What a byte from level `l` costs more than one from the level before. */
static double surcharge(const tw_target *target, int l) {
    return 1 / target->level[l].rate - (l > 1 ? 1 / target->level[l - 1].rate : 0);
}

static double usable_bytes(const tw_target *target, int l) {
    return (l ? USABLE2 : USABLE) * (double)target->level[l].bytes;
}

/* Cycles for a byte that is used again after `distance` bytes. No cache forgets all at once. */
static double byte_cycles(const task *t, double distance) {
    const tw_target *target = t->model->target;
    double cycles = 0;
    for (int l = 1; l < target->levels; l++) {
        const double ratio = distance / usable_bytes(target, l - 1), cube = ratio * ratio * ratio;
        cycles += surcharge(target, l) * cube / (1 + cube);
    }
    return cycles;
}

static bool finished_by_kernel(const task *t) {
    return t->model->problem->c_order == TW_BY_ROWS && !t->choice->kernel->narrow;
}

static double step_instructions(const task *t, double fetches) {
    const tw_kernel *kernel = t->choice->kernel;
    const double values = t->work->steps * kernel->rows, columns = (double)t->choice->strip;
    const int64_t vector = tw_isa_vector_bytes(kernel->set->isa), element = tw_element_bytes(t->choice);
    if (kernel->narrow && kernel->family == TW_SPARSE)
        return values * (GATHERED_PIECE + FMA * t->strip / (double)vector);
    if (kernel->narrow) {
        const double of_a = values * (double)element / (double)vector * t->per_vector;
        return overlap(of_a * VECTOR_LOAD + fetches * columns * SCALAR_LOAD, of_a * columns * FMA);
    }
    const bool aligned = t->choice->packed || t->model->problem->n * element % vector == 0;
    const double loads = fetches * t->vectors * t->per_vector * (aligned ? VECTOR_LOAD : VECTOR_LOAD + SPLIT_LOAD);
    return overlap(loads + (fetches + values) / 2 * SCALAR_LOAD, values * t->vectors * t->per_vector * FMA);
}

/* For one strip. */
static double sweep_instructions(const task *t, double fetches) {
    const tw_kernel *kernel = t->choice->kernel;
    const double row = kernel->narrow ? NARROW_ROW + NARROW_ELEMENT * (double)t->choice->strip
                                      : WIDE_ROW + SUM_VECTOR * t->vectors * t->per_vector;
    return fmax(step_instructions(t, fetches), t->work->steps * FMA_LATENCY) +
           t->work->groups * (GROUP + kernel->sharing * SHARED_LOOP + kernel->rows * row) + t->work->sweeps * SWEEP;
}

/* For each row of B that a sweep fetches again. */
static double refetch_cycles(const task *t) {
    const tw_matmul_model *model = t->model;
    const tw_choice *choice = t->choice;
    const int64_t b_row = model->problem->n * tw_element_bytes(choice);
    /* Rows that are read in place, a power of two apart, use only some of a cache's sets. */
    const double room = choice->packed ? t->strip : fmax(t->strip, (double)(b_row & -b_row));
    const double first_uses = choice->packed ? 0 : (double)model->profile->used / fmax((double)model->profile->pattern->entries, 1);
    double cycles = 0;
    for (int l = 1; l < model->target->levels; l++) {
        const double rows = usable_bytes(model->target, l - 1) / room;
        const double misses = choice->kernel->family == TW_DENSE ? t->band > rows : tw_expected_misses(model->profile, rows * (double)choice->bands);
        cycles += fmax(misses - first_uses, 0) * surcharge(model->target, l);
    }
    return cycles * (choice->kernel->family == TW_DENSE ? t->strip : fmax(t->strip, TW_CACHE_LINE));
}

/* For `bytes` of the caller's arrays, in runs of `run` out of lines of `line` bytes. */
static double far_cycles(const task *t, double bytes, double run, double line) {
    return bytes * byte_cycles(t, t->footprint) * (run < line ? 1 + RUN_START_BYTES / run : 1);
}

/* Between the caller's array of `length` rows and scratch, `rows` rows in runs of `run` rows. */
static double move_cycles(const task *t, tw_order order, double rows, double run, double length, double traffic, bool copied) {
    const double element = (double)tw_element_bytes(t->choice), row = (double)t->model->problem->n * element;
    if (order != TW_BY_ROWS)
        return rows * t->strips * ceil(t->vectors) * (order == TW_SCATTERED ? t->strip / element / ceil(t->vectors) : TURNED_VECTOR) +
               traffic * far_cycles(t, rows * t->slice, run * element, length * element);
    const bool one_run = t->strip == row && row < TW_CACHE_LINE;
    return copied * rows * t->strips * (one_run ? MOVED_VECTOR * t->vectors : MOVED_ROW + MOVED_VECTOR * ceil(t->vectors)) +
           traffic * far_cycles(t, rows * t->slice, t->panel, row);
}

static double sweep_traffic(const task *t, double fetches) {
    const tw_work *work = t->work;
    const bool sums_wait = t->choice->bands > 1 || !finished_by_kernel(t);
    const double sums = sums_wait * work->groups * t->choice->kernel->rows * t->strip * SUMS_TRAFFIC *
                        byte_cycles(t, (t->block + t->band) * t->panel + t->stream / fmax(work->sweeps, 1));
    const double panel_footprint = t->stream + (t->footprint - t->stream) / t->panels;
    const double stream = byte_cycles(t, t->footprint) + (t->panels - 1) * byte_cycles(t, panel_footprint) +
                          (t->strips - t->panels) * byte_cycles(t, t->stream / fmax(work->sweeps, 1) + (t->block + t->band) * t->strip);
    return t->strips * (fetches * refetch_cycles(t) + sums) + STREAM_TRAFFIC * t->stream * stream;
}

tw_cycles tw_price_work(const tw_matmul_model *model, const tw_choice *choice, const tw_work *work,
                        int64_t columns) {
    const tw_matmul_problem *problem = model->problem;
    const tw_kernel *kernel = choice->kernel;
    const double element = (double)tw_element_bytes(choice), used = (double)model->profile->used;
    const int vector = tw_isa_vector_bytes(kernel->set->isa);
    if (columns == 0)
        return (tw_cycles){0};
    task t = {model, choice, work,
              .strips = (double)tw_ceil_div(columns, choice->strip),
              .panels = (double)tw_ceil_div(columns, choice->panel),
              .slice = (double)columns * element,
              .per_vector = vector < tw_isa_vector_bytes(model->target->isa) ? HALF_VECTOR : 1,
              .band = used / (double)choice->bands,
              .block = work->rows / fmax(work->sweeps / (double)choice->bands, 1),
              .stream = tw_stream_bytes(choice, work)};
    t.strip = (double)tw_round_up(columns, kernel->unit) * element / t.strips;
    t.panel = t.strip * t.strips / t.panels;
    t.vectors = t.strip / vector;
    t.footprint = t.stream + (work->rows + used) * t.slice + (choice->bands > 1) * t.block * t.panel + choice->packed * t.band * t.panel;

    const double fetches = work->steps * tw_indices_per_step(kernel) - work->shared_steps;
    const double m = (double)problem->m, k = (double)problem->k;
    tw_cycles cycles = {.compute = overlap(t.strips * sweep_instructions(&t, fetches), sweep_traffic(&t, fetches))};
    cycles.exchange = move_cycles(&t, problem->c_order, work->rows, t.block, m, WRITE_BACK, !finished_by_kernel(&t));
    if (choice->packed)
        cycles.exchange += move_cycles(&t, problem->b_order, work->packed_rows, t.band, k, 1, true) +
                           work->packed_rows * t.slice * byte_cycles(&t, t.band * t.panel);
    else
        cycles.exchange += move_cycles(&t, TW_BY_ROWS, fmin(used, work->steps), 0, k, IN_PLACE_TRAFFIC, false);
    return cycles;
}

bool tw_prefetching_pays(const tw_matmul_model *model, const tw_choice *choice) {
    const tw_target *target = model->target;
    const double row = (double)model->problem->n * (double)tw_element_bytes(choice) / (double)(choice->parts * choice->n_split);
    const double c = (double)model->problem->m * row, b = (double)model->profile->used * row;
    if (choice->kernel->family != TW_DIRECT)
        return target->levels > 1 && 2 * c > (double)target->level[1].bytes;
    return target->levels > 2 && 2 * (b + c) > (double)target->level[2].bytes;
}
