/* A tap on the wire. Loaded ahead of MPI, it counts through the profiling interface what a process
 * really sends from point to point, so that a report can be held against that. */
#include <mpi.h>
#include <stdint.h>

enum { MOST_REQUESTS = 1 << 16 };

/* For the reader to clear. */
struct {
    int64_t bytes, messages, longest; /* of the persistent sends that were started */
    int64_t other_bytes;
} wire;

static struct {
    MPI_Request request;
    int64_t bytes;
} sends[MOST_REQUESTS];
static int send_count;

static int64_t bytes_of(int count, MPI_Datatype type) {
    int size;
    MPI_Type_size(type, &size);
    return (int64_t)count * size;
}

static int place_of(MPI_Request request) {
    int place = send_count - 1;
    while (place >= 0 && sends[place].request != request)
        place--;
    return place;
}

int MPI_Send_init(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
                  MPI_Request *request) {
    const int error = PMPI_Send_init(data, count, type, to, tag, comm, request);
    if (send_count == MOST_REQUESTS)
        return MPI_Abort(comm, 1);
    sends[send_count].request = *request;
    sends[send_count++].bytes = bytes_of(count, type);
    return error;
}

int MPI_Request_free(MPI_Request *request) {
    const int place = place_of(*request);
    if (place >= 0)
        sends[place] = sends[--send_count];
    return PMPI_Request_free(request);
}

int MPI_Start(MPI_Request *request) {
    const int place = place_of(*request);
    if (place >= 0) {
        wire.bytes += sends[place].bytes;
        wire.messages++;
        wire.longest = sends[place].bytes > wire.longest ? sends[place].bytes : wire.longest;
    }
    return PMPI_Start(request);
}

int MPI_Send(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
    wire.other_bytes += bytes_of(count, type);
    return PMPI_Send(data, count, type, to, tag, comm);
}

int MPI_Isend(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
              MPI_Request *request) {
    wire.other_bytes += bytes_of(count, type);
    return PMPI_Isend(data, count, type, to, tag, comm, request);
}

int MPI_Sendrecv(const void *out, int out_count, MPI_Datatype out_type, int to, int out_tag,
                 void *in, int in_count, MPI_Datatype in_type, int from, int in_tag, MPI_Comm comm,
                 MPI_Status *status) {
    wire.other_bytes += bytes_of(out_count, out_type);
    return PMPI_Sendrecv(out, out_count, out_type, to, out_tag, in, in_count, in_type, from, in_tag,
                         comm, status);
}
