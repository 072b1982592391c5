/* Writes one file from the ranks' runs. In file order the runs interleave: for each index of the
 * preceding axes comes a stretch of rank 0's, then one of rank 1's, and so on. Each rank streams
 * its elements in that order, a piece at a time, and rank 0 buffers one piece from each. So any
 * format can be written atomically, gzipped or not, and without a shared file system. */
#include "group.h"
#include "io/formats.h"
#include "rows.h"
#include "tensor/tensor.h"

/* What rank 0's pieces take together, unless that would make them too short to be worth sending. */
enum { ALL_PIECES_BYTES = 1 << 22, LEAST_PIECE_BYTES = 1 << 12 };

typedef struct {
    int64_t length;    /* of the rank's run */
    int64_t next, end; /* elements of its piece */
} stream;

typedef struct {
    const tw_group *group;
    tw_tensor run; /* with its axes in the file's order */
    int axis;
    int64_t size, piece; /* the bytes of an element, and the elements of a piece */
    int64_t done;        /* of this rank's elements */
    char *pieces;
    stream *streams;
    tw_file_kind kind;
    tw_sink sink;
} writer;

/* Fills the first piece with this rank's next elements, and returns how many. */
static int64_t pack(writer *w) {
    const tw_lines lines = tw_lines_of(&w->run);
    const int64_t count = tw_min(w->piece, lines.count * lines.length - w->done);
    for (int64_t packed = 0, length; packed < count; packed += length, w->done += length) {
        const int64_t first = w->done % lines.length;
        length = tw_min(count - packed, lines.length - first);
        tw_copy_line(tw_line_at(&w->run, w->done / lines.length) + first * lines.stride,
                     w->run.dtype, lines.stride, w->pieces + packed * w->size, w->run.dtype,
                     w->size, length);
    }
    return count;
}

/* Synchronous sends keep the pieces from piling up at rank 0. */
static void send_run(writer *w) {
    for (int64_t count; (count = pack(w));)
        MPI_Ssend(w->pieces, (int)(count * w->size), MPI_BYTE, 0, TW_TAG, w->group->comm);
}

static int64_t receive(const writer *w, int rank, char *piece) {
    MPI_Status status;
    int bytes;
    MPI_Recv(piece, (int)(w->piece * w->size), MPI_BYTE, rank, TW_TAG, w->group->comm, &status);
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    return bytes / w->size;
}

/* A sink that has failed writes no more, but the others' pieces are still taken. */
static void put_stretch(writer *w, int rank, int64_t count) {
    stream *s = &w->streams[rank];
    char *piece = w->pieces + rank * w->piece * w->size;
    for (int64_t length; count > 0; count -= length, s->next += length) {
        if (s->next == s->end) {
            s->next = 0;
            s->end = rank ? receive(w, rank, piece) : pack(w);
        }
        length = tw_min(count, s->end - s->next);
        w->kind.put(&w->sink, w->run.dtype, piece + s->next * w->size, w->size, length);
    }
}

static void put_runs(writer *w) {
    int64_t turns = 1, step = 1;
    for (int axis = 0; axis < w->run.rank; axis++)
        if (axis != w->axis)
            *(axis < w->axis ? &turns : &step) *= w->run.shape[axis];
    for (int64_t turn = 0; step && turn < turns; turn++)
        for (int rank = 0; rank < w->group->size; rank++)
            put_stretch(w, rank, w->streams[rank].length * step);
}

static tw_status prepare(writer *w, const char *path, const tw_tensor *run) {
    const tw_group *g = w->group;
    TW_TRY(tw_check_input(run, "run"));
    if (w->axis < 0 || w->axis >= run->rank)
        return TW_FAIL(TW_ERROR_VALUE, "axis %d is out of range for a tensor of rank %d", w->axis,
                       run->rank);
    if (g->rank == 0)
        TW_TRY(tw_kind_of_file(path, run->rank, &w->kind));
    const int64_t held = g->rank == 0 ? g->size : 1;
    w->size = (int64_t)tw_dtype_size(run->dtype);
    w->piece = tw_max(LEAST_PIECE_BYTES, ALL_PIECES_BYTES / g->size) / w->size;
    w->pieces = tw_allocate(held * w->piece, (size_t)w->size);
    w->streams = tw_allocate(held, sizeof *w->streams);
    return tw_allocated(w->pieces && w->streams);
}

/* Takes the axes in the file's order, and tells rank 0 of each run. */
static void gather_layout(writer *w, const tw_tensor *run) {
    const stream own = {run->shape[w->axis], 0, 0};
    MPI_Gather(&own, sizeof own, MPI_BYTE, w->streams, sizeof own, MPI_BYTE, 0, w->group->comm);
    MPI_Bcast(&w->kind.by_columns, 1, MPI_C_BOOL, 0, w->group->comm);
    w->run = w->kind.by_columns ? tw_tensor_transpose(run) : *run;
    w->axis = w->kind.by_columns ? run->rank - 1 - w->axis : w->axis;
}

static tw_status write_runs(writer *w, const char *path, const tw_tensor *run) {
    const tw_group *g = w->group;
    TW_TRY(tw_check_uniform(g, &(tw_uniform){"the axis", w->axis, false}, 1));
    TW_TRY(tw_check_tensors_uniform(g, run, w->axis, "run"));
    tw_tensor whole = *run;
    whole.shape[w->axis] = tw_prefix_sum(g, run->shape[w->axis], NULL);
    gather_layout(w, run);
    if (g->rank != 0) {
        TW_TRY(tw_agree(g, TW_OK));
        send_run(w);
        return tw_agree(g, TW_OK);
    }
    w->sink = tw_open_sink(path, w->kind.gzipped);
    const tw_status begun = w->kind.begin(&w->sink, &whole);
    if (begun != TW_OK || w->sink.error)
        return tw_agree(g, tw_close_sink(&w->sink, begun));
    tw_agree(g, TW_OK); /* which only this rank could have failed */
    put_runs(w);
    return tw_agree(g, tw_close_sink(&w->sink, TW_OK));
}

tw_status tw_mpi_tensor_write(MPI_Comm comm, const char *path, const tw_tensor *run, int axis) {
    tw_group *group;
    TW_TRY(tw_group_of(comm, &group));
    writer w = {.group = group, .axis = axis};
    tw_status status = tw_begin(group, prepare(&w, path, run), TW_WRITING, 0);
    if (status == TW_OK)
        status = write_runs(&w, path, run);
    free(w.pieces);
    free(w.streams);
    return status;
}
