/* The program tilewise-mpi. Rank 0 speaks for all. */
#include <malloc.h>
#include <omp.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ranks.h"

static const command *const commands[] = {&distributed_mul_command, &distributed_reduce_command,
                                          NULL};

const program this_program = {
    "tilewise-mpi",
    "Spreads linear algebra over MPI ranks. Start it as 'mpirun -n 4 tilewise-mpi COMMAND ...'.",
    commands};

int this_rank(void) {
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

bool writes_outputs(void) {
    return this_rank() == 0;
}

static _Noreturn void leave_together(int status) {
    MPI_Allreduce(MPI_IN_PLACE, &status, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    if (status != EXIT_SUCCESS && this_rank() == 0)
        fprintf(stderr, "%s: %s\n", this_program.name, tw_last_error());
    MPI_Finalize();
    _Exit(status);
}

void leave(int status, const char *complaint) {
    const tw_status agreed =
        tw_mpi_agree(MPI_COMM_WORLD, complaint ? TW_ERROR_VALUE : TW_OK, complaint);
    leave_together(agreed != TW_OK && !complaint ? EXIT_FAILURE : status);
}

void together(tw_status status) {
    if (status != TW_OK)
        leave_together(EXIT_FAILURE);
}

tw_file_share share_of(const char *path, int axis) {
    int ranks;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    struct stat facts;
    const bool exists = stat(path, &facts) == 0; /* if not, reading it will say so */
    if (exists && !S_ISREG(facts.st_mode) && !S_ISDIR(facts.st_mode))
        fail("%s is a pipe or a device, but each rank must read it from its start", path);
    together(tw_mpi_agree(MPI_COMM_WORLD, TW_OK, NULL));
    int64_t longest = exists ? facts.st_size : 0;
    MPI_Allreduce(MPI_IN_PLACE, &longest, 1, MPI_INT64_T, MPI_MAX, MPI_COMM_WORLD);
    if (exists && facts.st_size != longest)
        fail("the ranks see different files as %s, of %" PRId64 " and %" PRId64 " bytes", path,
             (int64_t)facts.st_size, longest);
    return (tw_file_share){this_rank(), ranks, axis, 0};
}

tw_mpi_options plan_options(const arguments *args, int first) {
    const char *network = args->values[first + NETWORK], *ending = args->values[first + ENDING];
    tw_mpi_options options = TW_MPI_OPTIONS_INIT;
    for (tw_ending each = TW_AT_DESTINATION; ending && tw_ending_name(each); each++)
        if (strcmp(ending, tw_ending_name(each)) == 0)
            options.ending = each;
    if (ending && !options.ending)
        fail_usage(args->command, "--ending takes destination or spread, not '%s'", ending);
    options.network = network ? open_target(network) : NULL;
    return options;
}

static tw_status describe(const void *plan, tw_notation notation, char **out) {
    return tw_mpi_plan_describe(plan, notation, out);
}

void explain_ranks(const arguments *args, int first, const tw_mpi_plan *plan) {
    const char *const *values = args->values + first;
    if (this_rank() == 0)
        explain_with(describe, plan, values[SHOW_PLAN], values[JSON], values[SVG]);
}

/* Under OMP_PROC_BIND or OMP_PLACES the runtime binds this thread to the first place as it loads,
 * and later threads to the next ones. Ranks that share places would all pile onto the same few. The
 * runtime cannot be unbound, so the program starts again, free to run on any of the places. */
static void unbind_threads(char **words) {
    if (omp_get_proc_bind() == omp_proc_bind_false || !omp_get_num_places())
        return;
    cpu_set_t allowed = {0};
    for (int place = 0; place < omp_get_num_places(); place++) {
        int processors[CPU_SETSIZE];
        const int count = omp_get_place_num_procs(place);
        if (count > CPU_SETSIZE)
            return;
        omp_get_place_proc_ids(place, processors);
        for (int i = 0; i < count; i++)
            CPU_SET((size_t)processors[i], &allowed);
    }
    if (sched_setaffinity(0, sizeof allowed, &allowed) == 0 &&
        setenv("OMP_PROC_BIND", "false", true) == 0)
        execv("/proc/self/exe", words);
}

/* Ranks that may all run on the same processors would otherwise each start a thread for every one.
 */
static void share_processors(void) {
    MPI_Comm node;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    cpu_set_t allowed = {0};
    sched_getaffinity(0, sizeof allowed, &allowed);
    MPI_Allreduce(MPI_IN_PLACE, &allowed, sizeof allowed, MPI_BYTE, MPI_BOR, node);
    int neighbours;
    MPI_Comm_size(node, &neighbours);
    MPI_Comm_free(&node);
    const int share = CPU_COUNT(&allowed) > neighbours ? CPU_COUNT(&allowed) / neighbours : 1;
    if (share < tw_get_num_threads() && !getenv("TILEWISE_NUM_THREADS") &&
        !getenv("OMP_NUM_THREADS"))
        check(tw_set_num_threads(share));
}

int main(int count, char **words) {
    unbind_threads(words);
#ifdef M_MMAP_THRESHOLD
    /* glibc would raise it to 32 MB, and keep what each step frees below that. */
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
#endif
    int provided;
    MPI_Init_thread(&count, &words, MPI_THREAD_FUNNELED, &provided);
    share_processors();
    if (this_rank() != 0 && !freopen("/dev/null", "w", stdout))
        fail("cannot open /dev/null");
    run_program(count - 1, words + 1);
}
