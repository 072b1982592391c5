/* tilewise-mpi reduce */
#include "reduce.h"

#include "ranks.h"

enum { PLANNING = REDUCE_OPTION_COUNT };

static void run(const arguments *args) {
    const char *output = output_option(args, OUTPUT);
    const tw_mpi_options options = plan_options(args, PLANNING);
    tw_file_share share = share_of(args->files[0], 0);
    tw_tensor x, y;
    const tw_reduction r = read_reduction(args, &share, &x, &y);
    tw_mpi_plan *plan;
    together(tw_mpi_plan_reduce(MPI_COMM_WORLD, &r, &options, &plan));
    explain_ranks(args, PLANNING, plan);
    together(tw_mpi_run_reduce(plan, &x, &y, NULL));
    if (!(r.axes & 1))
        together(tw_mpi_tensor_write(MPI_COMM_WORLD, output, &y, 0));
    else if (this_rank() == 0)
        check(tw_tensor_write(output, &y));
    tw_mpi_plan_free(plan);
    tw_target_free((tw_target *)options.network);
    tw_tensor_free(&x);
    tw_tensor_free(&y);
}

const command distributed_reduce_command = {
    .name = "reduce",
    .synopsis = "X -o Y [OPTIONS]",
    .summary = "Reduce some axes of a tensor.",
    .details =
        "The operations are sum, sum_squares, mean, prod, min, max, logsumexp, all and any.\n"
        "Each rank reads a run of X's first axis.",
    .fewest_files = 1,
    .most_files = 1,
    .run = run,
    .options = {REDUCE_OPTIONS, PLAN_OPTIONS(PLANNING)}};
