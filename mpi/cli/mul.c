/* tilewise-mpi mul. A is always distributed by its rows, so B A is the transposed product of B's
 * transpose. Each rank reads a run of B along the summed axis. With that axis first, B's other axes
 * lie side by side as the columns of one matrix. An operand is freed as soon as its successor is
 * made, so a rank never has more than two runs of dense rows. */
#include "mul.h"

#include <string.h>

#include "ranks.h"

enum { PARTITIONER = MUL_OPTION_COUNT, PARTITION, IMBALANCE, SEED, PLANNING };

static tw_mpi_matrix_options matrix_options(const arguments *args) {
    const char *name = args->values[PARTITIONER] ? args->values[PARTITIONER] : "zoltan";
    if (strcmp(name, "zoltan") != 0 && strcmp(name, "none") != 0)
        fail_usage(args->command, "--partitioner takes zoltan or none, not '%s'", name);
    if (args->values[PARTITIONER] && args->values[PARTITION])
        fail_usage(args->command, "give --partitioner or --partition, not both");
    tw_mpi_matrix_options options = TW_MPI_MATRIX_OPTIONS_INIT;
    options.keep_runs = strcmp(name, "none") == 0;
    options.imbalance = real_option(args, IMBALANCE, options.imbalance);
    options.seed = (uint64_t)integer_option(args, SEED, 0, INT64_MAX, 0);
    return options;
}

/* B lies along A's axis `in`, and has that `length`. */
static tw_mpi_matrix *distribute(const arguments *args, tw_mpi_matrix_options options,
                                 tw_mpi_axis in, int64_t length) {
    tw_file_share share = share_of(args->files[0], 0);
    tw_sparse *rows = read_sparse_share(args->files[0], &share);
    check_lengths(args, in == TW_MPI_ROWS ? share.length : tw_sparse_columns(rows), length);
    tw_tensor partition = {0}, own;
    if (args->values[PARTITION]) {
        share_of(args->values[PARTITION], 0);
        check(tw_partition_read(args->values[PARTITION], &partition));
        if (partition.shape[0] != share.length)
            fail("%s has %" PRId64 " numbers, but A (%s) has %" PRId64 " rows",
                 args->values[PARTITION], partition.shape[0], args->files[0], share.length);
        own = partition;
        own.shape[0] = tw_sparse_rows(rows);
        if (own.shape[0])
            own.data = (int32_t *)own.data + share.length * share.part / share.parts;
        options.partition = &own;
    }
    tw_mpi_matrix *a;
    together(tw_mpi_distribute(MPI_COMM_WORLD, rows, &options, &a));
    tw_tensor_free(&partition);
    tw_sparse_free(rows);
    return a;
}

/* A view with one axis moved, and the others in their order. */
static tw_tensor move_axis(const tw_tensor *tensor, int from, int to) {
    tw_tensor view = *tensor;
    for (int axis = 0, other = 0; axis < view.rank; axis++) {
        other += other == from;
        const int source = axis == to ? from : other++;
        view.shape[axis] = tensor->shape[source];
        view.strides[axis] = tensor->strides[source];
    }
    return view;
}

static tw_tensor create_rows(tw_tensor like, int64_t rows) {
    like.shape[0] = rows;
    check(tw_tensor_create(like.dtype, like.rank, like.shape, &like));
    return like;
}

static tw_tensor as_matrix(const tw_tensor *rows) {
    int64_t columns = 1;
    for (int axis = 1; axis < rows->rank; axis++)
        columns *= rows->shape[axis];
    return tw_matrix_view(rows->data, rows->dtype, rows->shape[0], columns);
}

/* It frees `given`. */
static tw_tensor to_plan(const tw_mpi_matrix *a, tw_mpi_axis axis, tw_tensor given) {
    tw_tensor held = create_rows(given, tw_mpi_share_of(a, axis).held);
    together(tw_mpi_to_plan(a, axis, &given, &held));
    tw_tensor_free(&given);
    return held;
}

static tw_tensor hold_bias(const arguments *args, const tw_mpi_matrix *a, tw_mpi_axis axis,
                           tw_dtype dtype) {
    tw_file_share share = share_of(args->values[BIAS], 0);
    const tw_tensor bias = read_bias(args, dtype, &share);
    if (bias.rank != 1 || share.length != tw_mpi_share_of(a, axis).length)
        fail("the bias (%s) must be a vector of %" PRId64 " elements, as many as A gives",
             args->values[BIAS], tw_mpi_share_of(a, axis).length);
    return to_plan(a, axis, bias);
}

/* B's type and shape, with the summed axis first. Reading a share without rows checks the file, and
 * lets the product be planned while no dense rows take memory. */
static tw_tensor layout_of_b(const arguments *args, tw_file_share share) {
    share.part = 0;
    share.parts = INT32_MAX;
    tw_tensor b = read_b(args, &share);
    tw_tensor_free(&b);
    b = move_axis(&b, summed_axis(args, &b), 0);
    b.shape[0] = share.length;
    return b;
}

static tw_mpi_plan *plan_product(const tw_mpi_matrix *a, tw_mpi_axis in, tw_mpi_axis out,
                                 tw_tensor like, const tw_mpi_options *options) {
    tw_tensor b = as_matrix(&like), c = b;
    b.shape[0] = tw_mpi_share_of(a, in).held;
    c.shape[0] = tw_mpi_share_of(a, out).held;
    tw_mpi_plan *plan;
    together(tw_mpi_plan_matmul(a, in == TW_MPI_ROWS, &b, &c, options, &plan));
    return plan;
}

/* It frees `b`. */
static tw_tensor multiply(const arguments *args, const tw_mpi_matrix *a, tw_mpi_axis out,
                          tw_mpi_plan *plan, tw_tensor b, tw_epilogue epilogue) {
    tw_tensor bias = args->values[BIAS] ? hold_bias(args, a, out, b.dtype) : (tw_tensor){0};
    epilogue.bias = args->values[BIAS] ? &bias : NULL;
    const tw_tensor c = create_rows(b, tw_mpi_share_of(a, out).held);
    const tw_tensor b_matrix = as_matrix(&b), c_matrix = as_matrix(&c);
    together(tw_mpi_run_matmul(plan, &b_matrix, &c_matrix, &epilogue, NULL));
    tw_tensor_free(&bias);
    tw_tensor_free(&b);
    return c;
}

static void run(const arguments *args) {
    const char *output = output_option(args, OUTPUT);
    const bool right = args->values[RIGHT], transposed = right != !!args->values[TRANSPOSE_A];
    const tw_mpi_axis in = transposed ? TW_MPI_ROWS : TW_MPI_COLUMNS,
                      out = transposed ? TW_MPI_COLUMNS : TW_MPI_ROWS;
    const tw_epilogue epilogue = epilogue_option(args);
    const tw_mpi_matrix_options placing = matrix_options(args);
    const tw_mpi_options options = plan_options(args, PLANNING);
    tw_file_share share = share_of(args->files[1], right != !!args->values[TRANSPOSE_B] ? -1 : -2);
    const tw_tensor like = layout_of_b(args, share);

    tw_mpi_matrix *a = distribute(args, placing, in, like.shape[0]);
    tw_mpi_plan *plan = plan_product(a, in, out, like, &options);
    explain_ranks(args, PLANNING, plan);
    const tw_tensor b = read_b(args, &share);
    const int summed = summed_axis(args, &b);
    tw_tensor held =
        multiply(args, a, out, plan, to_plan(a, in, move_axis(&b, summed, 0)), epilogue);
    tw_mpi_plan_free(plan);
    tw_tensor given = create_rows(held, tw_mpi_share_of(a, out).given);
    together(tw_mpi_from_plan(a, out, &held, &given));
    tw_tensor_free(&held);
    const tw_tensor c = move_axis(&given, 0, summed);
    together(tw_mpi_tensor_write(MPI_COMM_WORLD, output, &c, summed));
    tw_tensor_free(&given);
    tw_mpi_matrix_free(a);
    tw_target_free((tw_target *)options.network);
}

const command distributed_mul_command = {
    .name = "mul",
    .synopsis = "A B -o C [OPTIONS]",
    .summary = "Multiply a sparse matrix A by a dense vector, matrix or batch B.",
    .details =
        "Files and types are those of 'tilewise mul'. Every rank opens the inputs, and keeps\n"
        "only its own rows. The output streams through rank 0.",
    .fewest_files = 2,
    .most_files = 2,
    .run = run,
    .options = {MUL_OPTIONS,
                [PARTITIONER] = {"partitioner", 0, "NAME",
                                 "zoltan (the default), or none: even runs of rows"},
                [PARTITION] = {"partition", 0, "FILE",
                               "a rank for each row, as 'tilewise partition' writes", READ},
                [IMBALANCE] = {"imbalance", 0, "SHARE",
                               "by which a rank's entries may pass the mean (0.05)"},
                [SEED] = {"seed", 0, "N", "of Zoltan's random choices (0)"},
                PLAN_OPTIONS(PLANNING)}};
