/* tilewise: planned linear algebra for the machine at hand.
 *
 * Conventions that hold for the whole interface:
 *
 * - A call that can fail returns a tw_status, and tw_last_error() then names the argument and the
 *   cause. A failed call writes no result, unless it says so. The library never prints, exits
 *   or aborts.
 * - Handles are immutable, so threads may share them. Constructors copy what they are given, and a
 *   plan outlives the matrix it was made from. Every *_free function accepts NULL.
 * - A struct that begins with `size` may grow in later releases. Start from its *_INIT macro and
 *   set the fields that you need. NULL stands for the defaults.
 */
#ifndef TILEWISE_H
#define TILEWISE_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#define TW_VERSION "0.1.0"

#define TW_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Status ---------------------------------------------------------------------------------- */

typedef enum {
    TW_OK = 0,
    TW_ERROR_VALUE,   /* a bad shape, index, option or pointer */
    TW_ERROR_TYPE,    /* an element type that does not fit */
    TW_ERROR_OVERLAP, /* an output that shares memory with an input */
    TW_ERROR_LIMIT,   /* input past a TW_MAX_* limit, an index's range or a tile's memory */
    TW_ERROR_MEMORY,
    TW_ERROR_IO,         /* the system refused to read or write; errno says why */
    TW_ERROR_FORMAT,     /* a malformed file */
    TW_ERROR_PIVOT,      /* a matrix that is not positive definite, or a singular triangle */
    TW_ERROR_INTERRUPTED /* by the hook of tw_set_interrupt_hook */
} tw_status;

/* The message of this thread's latest failure. It is valid until the next one. */
TW_API const char *tw_last_error(void);

/* Lets this thread's long calls be stopped. They call `hook` on this thread as they work, at most
 * once in `seconds` (0: at every chance). If it returns nonzero, the call soon fails with
 * TW_ERROR_INTERRUPTED. Handles stay usable and no file is replaced, but an output array may be
 * partly written. The hook may call the library. NULL removes it. */
typedef int (*tw_interrupt_hook)(void *context);
TW_API void tw_set_interrupt_hook(tw_interrupt_hook hook, void *context, double seconds);

/* The TW_VERSION of the library that is linked. */
TW_API const char *tw_version(void);

/* ---- Dense tensors --------------------------------------------------------------------------- */

typedef enum {
    TW_F32 = 1,
    TW_F64,
    TW_F16,
    TW_BF16,
    TW_I32,
    TW_I64,
    TW_BOOL,
    TW_I8,
    TW_I16,
    TW_U8,
    TW_U16,
    TW_U32,
    TW_U64
} tw_dtype;

/* Bytes in an element, and the name ("f32"); 0 and "unknown" for a number that is no type. */
TW_API size_t tw_dtype_size(tw_dtype dtype);
TW_API const char *tw_dtype_name(tw_dtype dtype);

#define TW_MAX_RANK 64

/* A view of the caller's memory. Strides count bytes, and may be negative, zero (in an input) or
 * no multiple of the element's size. `data` addresses element (0, ..., 0) and needs no alignment.
 */
typedef struct {
    void *data;
    tw_dtype dtype;
    int rank;
    int64_t shape[TW_MAX_RANK];
    int64_t strides[TW_MAX_RANK];
} tw_tensor;

/* A view of a contiguous row-major array. */
TW_API tw_tensor tw_tensor_view(const void *data, tw_dtype dtype, int rank, const int64_t *shape);

/* A view of a contiguous row-major matrix. */
TW_API tw_tensor tw_matrix_view(const void *data, tw_dtype dtype, int64_t rows, int64_t columns);

/* The same memory with the axes reversed. */
TW_API tw_tensor tw_tensor_transpose(const tw_tensor *tensor);

/* An uninitialised row-major tensor on a cache-line boundary. Release it, and the tensors that
 * tw_tensor_read gives, with tw_tensor_free. */
TW_API tw_status tw_tensor_create(tw_dtype dtype, int rank, const int64_t *shape, tw_tensor *out);
TW_API void tw_tensor_free(tw_tensor *tensor);

/* Copies a tensor of any type into a float one of the same shape, rounding to nearest. */
TW_API tw_status tw_tensor_copy(const tw_tensor *from, const tw_tensor *to);

/* ---- Sparse matrices ------------------------------------------------------------------------- */

/* A matrix of f32, f64, f16 or bf16 values in canonical CSR order: by row, then by column, no
 * duplicates. An absent entry contributes nothing to a product, even against Inf or NaN; a stored
 * zero takes part.
 */
typedef struct tw_sparse tw_sparse;

/* The most rows, and the most columns, of a sparse matrix. */
#define TW_MAX_DIMENSION INT32_MAX

typedef enum { TW_CSR = 1, TW_CSC, TW_COO, TW_BSR } tw_format;

/* A sparse matrix in the caller's contiguous arrays. Indices start at 0.
 *
 *   format  outer                                inner                 values
 *   CSR     rows + 1 pointers                    `count` columns       `count`
 *   CSC     columns + 1 pointers                 `count` rows          `count`
 *   COO     `count` rows                         `count` columns       `count`
 *   BSR     rows / block_rows + 1 pointers       `count` block columns `count` row-major blocks
 */
typedef struct {
    tw_format format;
    int64_t rows, columns;
    int64_t block_rows, block_columns; /* BSR only; they divide rows and columns */
    int64_t count;
    tw_dtype index_type; /* TW_I32 or TW_I64 */
    tw_dtype value_type; /* a float type; or TW_BOOL, for importing only */
    void *outer, *inner, *values;
} tw_sparse_arrays;

/* Validates and copies the arrays. Indices may be unsorted; duplicates are summed in f64, in the
 * order given. Bools become f64, and their duplicates are or-ed. Unless `positions` is NULL it
 * receives, for each of the caller's values, the place in canonical order that it went to. */
TW_API tw_status tw_sparse_from_arrays(const tw_sparse_arrays *arrays, int64_t *positions,
                                       tw_sparse **out);

/* The elements of a rank-2 tensor that are not zero. */
TW_API tw_status tw_sparse_from_dense(const tw_tensor *dense, tw_sparse **out);

typedef enum { TW_WHOLE = 0, TW_LOWER, TW_UPPER } tw_triangle;

/* A matrix with an entry at every element of the blocks that a mask names. */
typedef struct {
    size_t size;
    int64_t rows, columns;
    int64_t block_rows, block_columns; /* the last blocks may be ragged */
    const tw_tensor *mask;             /* a bool for each block */
    /* The whole matrix, or the mask's blocks as [count, block_rows, block_columns]. NULL: ones. */
    const tw_tensor *values;
    tw_dtype dtype;
    tw_triangle triangle; /* TW_LOWER leaves out the elements above the diagonal: a causal mask */
} tw_blocks;
#define TW_BLOCKS_INIT                                                                             \
    { sizeof(tw_blocks), 0, 0, 1, 1, NULL, NULL, TW_F32, TW_WHOLE }

/* A matrix with an entry at every element of the blocks that `blocks->mask` names. */
TW_API tw_status tw_sparse_from_mask(const tw_blocks *blocks, tw_sparse **out);

/* Other values, a rank-1 tensor in canonical order, on the same pattern. The two matrices share the
 * pattern and all that was planned for it, so a product needs one pass of packing and no planning.
 */
TW_API tw_status tw_sparse_with_values(const tw_sparse *a, const tw_tensor *values,
                                       tw_sparse **out);

/* The matrix `a` with its values rounded or widened to `dtype`. The two share their pattern and all
 * that was planned for it. */
TW_API tw_status tw_sparse_cast(const tw_sparse *a, tw_dtype dtype, tw_sparse **out);

/* The most entries in a row of a quantized matrix. */
#define TW_MAX_QUANTIZED_ROW ((1 << 24) - 1)

/* Rounds each row to int8 multiples of a scale, its largest magnitude over 127. Inf and NaN are
 * refused. The result shares the pattern, and its values are the rounded ones, in a's type or, for
 * f64, in f32. Its transpose, and its casts but to f64, are quantized too.
 *
 * A product runs in int8 where these rows give its outputs, as in A B and B A', and neither B nor C
 * is f64. Each vector of B that is summed over (a token) is then rounded to 256 even steps from its
 * least element to its greatest, 0 included. The sums are exact, and every plan gives the same. If
 * a token has Inf or NaN, all its results are NaN. Such a product also takes a B of TW_U8 and a C
 * of TW_I32 or TW_I64, with no epilogue: C gets the exact sums, without the scales. TW_I32 is
 * refused if a row has more than 65793 entries, which might overflow it. */
TW_API tw_status tw_sparse_quantize(const tw_sparse *a, tw_sparse **out);

/* A quantized matrix, as tw_sparse_quantize gives, on a's pattern: from TW_I8 values in canonical
 * order, and a TW_F32 scale for each row (NULL: ones). */
TW_API tw_status tw_sparse_with_quantized(const tw_sparse *a, const tw_tensor *values,
                                          const tw_tensor *scales, tw_sparse **out);

/* Whether a's rows are quantized. If so it lends the int8 values and the rows' scales, which live
 * as long as `a`. */
TW_API int tw_sparse_quantized(const tw_sparse *a, const int8_t **values, const float **scales);

/* Multiplies or divides each entry by its element of `factors`, which broadcasts to a's shape as in
 * NumPy: a scalar, [rows, 1] to scale rows, [columns] to scale columns. Absent entries stay absent.
 * The result is in `dtype` (0: a's), and shares a's pattern and plans. */
TW_API tw_status tw_sparse_scale(const tw_sparse *a, const tw_tensor *factors, int divide,
                                 tw_dtype dtype, tw_sparse **out);

/* Writes the elements (i, i + offset) to a vector of floats of the diagonal's length. */
TW_API tw_status tw_sparse_diagonal(const tw_sparse *a, int64_t offset, const tw_tensor *out);

/* The transpose, in constant time: it shares a's storage and plans. */
TW_API tw_status tw_sparse_transpose(const tw_sparse *a, tw_sparse **out);

TW_API void tw_sparse_free(tw_sparse *a);

/* A matrix's shape, its number of stored entries, and its values' type. */
TW_API int64_t tw_sparse_rows(const tw_sparse *a);
TW_API int64_t tw_sparse_columns(const tw_sparse *a);
TW_API int64_t tw_sparse_entries(const tw_sparse *a);
TW_API tw_dtype tw_sparse_dtype(const tw_sparse *a);

/* Lends the canonical arrays, which live as long as `a`. A transpose builds its own on first use.
 */
TW_API tw_status tw_sparse_csr(const tw_sparse *a, const int64_t **pointers,
                               const int32_t **columns, const void **values);

/* The blocks of the given shape that hold an entry: the `count` of the matrix in BSR form. */
TW_API tw_status tw_sparse_count_blocks(const tw_sparse *a, int64_t block_rows,
                                        int64_t block_columns, int64_t *count);

/* Fills the caller's arrays, with sorted indices. Every field of `arrays` is set by the caller and
 * must fit the matrix. BSR blocks are completed with zeros. */
TW_API tw_status tw_sparse_to_arrays(const tw_sparse *a, const tw_sparse_arrays *arrays);

/* Writes the matrix, zeros included, to a rank-2 tensor of its shape and type. */
TW_API tw_status tw_sparse_to_dense(const tw_sparse *a, const tw_tensor *dense);

/* Writes the entries to a rank-2 tensor of the matrix's shape and type, and leaves its other
 * elements alone. Memory from calloc then stays unmapped where there are no entries. */
TW_API tw_status tw_sparse_scatter(const tw_sparse *a, const tw_tensor *dense);

/* ---- Files ----------------------------------------------------------------------------------- */

/* A sparse file may claim this many rows more than it holds entries. Row pointers take memory that
 * nothing in the file vouches for. */
#define TW_MAX_EMPTY_ROWS (1 << 26)

/* The most zeros that are filled in when a sparse file is read as a tensor. */
#define TW_MAX_FILLED_ZEROS (1 << 28)

/* One of `parts` runs into which an axis of a file is cut: that from length * part / parts. Only
 * it is kept in memory. A negative axis counts from the end, and one that the file lacks stands for
 * the nearest. */
typedef struct {
    int64_t part, parts;
    int axis;
    int64_t length; /* receives the whole axis's */
} tw_file_share;

typedef struct {
    size_t size;
    /* Called after every megabyte or so with the share of the file read so far, from 0 to 1. */
    void (*progress)(void *context, double share);
    void *context;
    tw_file_share *share; /* NULL: the whole file */
} tw_read_options;
#define TW_READ_OPTIONS_INIT                                                                       \
    { sizeof(tw_read_options), NULL, NULL, NULL }

/* Both read Matrix Market, DLMC's smtx and NumPy's npy, told apart by their content, gzipped or
 * not. Text files give f64. tw_sparse_read drops the zeros of a dense file, and reads a vector as
 * one column. tw_tensor_read keeps an npy file's type and order, but widens integers that are no
 * tw_dtype to TW_I64. A malformed file is refused with its name, the line and the cause. */
TW_API tw_status tw_sparse_read(const char *path, const tw_read_options *options, tw_sparse **out);
TW_API tw_status tw_tensor_read(const char *path, const tw_read_options *options, tw_tensor *out);

/* The name's ending chooses the format: .mtx or .npy, then .gz or nothing. A regular file appears
 * whole or not at all, and an old one survives a failure and keeps its links, owner and mode. A
 * stream (a pipe, a device, /dev/stdout) is written directly; without an ending it gets Matrix
 * Market, or npy above two dimensions. Values read back exactly, except that text is read as f64,
 * and an integer that f64 cannot hold is then refused. */
TW_API tw_status tw_sparse_write(const char *path, const tw_sparse *a);
TW_API tw_status tw_tensor_write(const char *path, const tw_tensor *tensor);

/* These write any bytes, or some text such as a description. A regular file appears whole or not at
 * all, as with tw_sparse_write. */
TW_API tw_status tw_bytes_write(const char *path, const void *bytes, size_t count);
TW_API tw_status tw_text_write(const char *path, const char *text);

/* Fails as writing to `path` would, but changes nothing: for use before long work. A stream is not
 * opened, and so passes. `is_stream` may be NULL. */
TW_API tw_status tw_check_destination(const char *path, int *is_stream);

/* ---- Threads and targets --------------------------------------------------------------------- */

#define TW_MAX_THREADS 1024

/* Sets how many threads run plans, and how many tiles the host has in later plans. 0 restores the
 * default: TILEWISE_NUM_THREADS, else OpenMP's count (OMP_NUM_THREADS, omp_set_num_threads), else
 * the processors that affinity and the cgroup's quota allow. A forked child runs on one thread. */
TW_API tw_status tw_set_num_threads(int threads);

/* How many threads run plans now. */
TW_API int tw_get_num_threads(void);

/* A set of tiles, each a core with private memory, that plans are made for. */
typedef struct tw_target tw_target;

#define TW_MAX_TILES 65536

/* "host" is this machine, whose instruction set TILEWISE_ISA (avx512, avx2, neon, portable) caps.
 * "ipu-mk2" is a model of Graphcore's IPU, and "cluster" one of nodes on a network. Any other name
 * is the path of a JSON file such as tw_target_describe writes. A plan for any target runs here,
 * and gives the right answer. */
TW_API tw_status tw_target_open(const char *name, tw_target **out);
TW_API void tw_target_free(tw_target *target);

#define TW_MAX_CALIBRATION_SECONDS 3600

/* Times generated products for about so long, and gives the host with its costs fitted to them.
 * Where TILEWISE_CALIBRATION names a file of that target's JSON, "host" has those costs. */
TW_API tw_status tw_calibrate(double seconds, tw_target **out);

typedef enum { TW_TEXT = 1, TW_JSON, TW_SVG /* plans only */ } tw_notation;

/* Describes a target in a new string. Release it with tw_text_free. */
TW_API tw_status tw_target_describe(const tw_target *target, tw_notation notation, char **out);
TW_API void tw_text_free(char *text);

/* ---- Plans ----------------------------------------------------------------------------------- */

/* A problem cut over a target's tiles. It gives the same bits on every run and on any number of
 * threads. Two plans for one problem may differ by rounding. */
typedef struct tw_plan tw_plan;

TW_API void tw_plan_free(tw_plan *plan);

/* The choices made and their predicted cost, or a picture of any pattern and of the tiles' load at
 * each stage, in a new string. Release it with tw_text_free. */
TW_API tw_status tw_plan_describe(const tw_plan *plan, tw_notation notation, char **out);

/* A checked run takes the tiles one by one on the calling thread, and counts what their tasks move
 * and hold. It stops with TW_ERROR_LIMIT, its output unfinished, at a tile that passes the cap. */
typedef struct {
    int64_t tile_bytes;                      /* the cap; 0: the memory of the target's tiles */
    int64_t exchange_bytes, peak_tile_bytes; /* counted, to compare with the plan's report */
} tw_check;

typedef struct {
    size_t size;
    int threads; /* at most this many for the call; 0: tw_get_num_threads() */
    /* Scratch of at least tw_plan_workspace_bytes. NULL: memory that the calling thread keeps from
     * call to call, and that grows to the largest plan it has run. */
    void *workspace;
    size_t workspace_bytes;
    tw_check *check; /* NULL: an ordinary run */
} tw_run_options;
#define TW_RUN_OPTIONS_INIT                                                                        \
    { sizeof(tw_run_options), 0, NULL, 0, NULL }

/* The scratch that a run on at most `threads` threads needs (0: tw_get_num_threads()). */
TW_API size_t tw_plan_workspace_bytes(const tw_plan *plan, int threads);

/* A planner trusts its model, or times the model's best few candidates. */
typedef enum { TW_ESTIMATE = 0, TW_MEASURE } tw_effort;

/* What was fastest is a finding. The process keeps the latest TW_MAX_FINDINGS. TW_MEASURE, and
 * calls that plan for themselves from their next plan on, follow a finding where there is one. */
#define TW_MAX_FINDINGS 16384

/* Loading adds a file's findings, from any release or machine. Those that do not apply here are
 * kept, and saved again. A damaged file is refused with TW_ERROR_FORMAT, and changes nothing. */
TW_API tw_status tw_findings_save(const char *path);
TW_API tw_status tw_findings_load(const char *path);
TW_API void tw_findings_clear(void);

/* Since the process began: the schedules that were searched for, that were taken from a cache, and
 * that were measured. And the findings held now. */
typedef struct {
    int64_t searched, reused, measured, findings;
} tw_planning_counts;
TW_API tw_planning_counts tw_get_planning_counts(void);

/* ---- Partitions ------------------------------------------------------------------------------ */

/* The vertices that one process holds, each with the nets that it is a pin of. Ids and the numbers
 * of nets are global: all processes share them. */
typedef struct {
    int64_t vertices, nets;
    const int64_t *ids;      /* NULL: 0, 1, 2 and so on */
    const int64_t *weights;  /* NULL: ones */
    const int64_t *pointers; /* vertices + 1, into `pins` */
    const int32_t *pins;     /* nets */
} tw_hypergraph;

/* No part should weigh more than 1 + imbalance times the mean. */
typedef struct {
    int64_t parts;
    double imbalance;
    uint64_t seed;
} tw_partition_goal;

/* Gives each vertex a part, so as to minimise the connectivity cut: the sum over the nets of the
 * parts that each touches, less one. */
typedef struct {
    tw_status (*run)(void *context, const tw_hypergraph *hypergraph, const tw_partition_goal *goal,
                     int32_t *parts);
    void *context;
} tw_partitioner;

/* A strip is a row, or a column, of a matrix's blocks. As a vertex it weighs its blocks, and each
 * strip that crosses it is a net. */
typedef enum { TW_ROW_STRIPS = 1, TW_COLUMN_STRIPS, TW_NO_STRIPS } tw_strips;

typedef struct {
    size_t size;
    tw_strips strips;
    int64_t block_size; /* 1, 4, 8 or 16 */
    double imbalance;
    uint64_t seed;
    const tw_partitioner *partitioner; /* NULL: the built-in one */
} tw_partition_options;
#define TW_PARTITION_OPTIONS_INIT                                                                  \
    { sizeof(tw_partition_options), TW_ROW_STRIPS, 1, 0.05, 0, NULL }

/* Shares a's strips out over `parts`, so that few crossing strips are needed by several. A
 * partition is a rank-1 tensor of integers: each strip's part. Release `out` with
 * tw_tensor_free. */
TW_API tw_status tw_partition(const tw_sparse *a, int64_t parts,
                              const tw_partition_options *options, tw_tensor *out);

typedef struct {
    int64_t parts, cut;
    double imbalance;
} tw_partition_score;

/* A partition's connectivity cut, and the share by which its heaviest part passes the mean. */
TW_API tw_status tw_score_partition(const tw_sparse *a, const tw_tensor *partition,
                                    const tw_partition_options *options, tw_partition_score *out);

/* hMETIS's files: the strips' hypergraph, and a partition as a number on each line. */
TW_API tw_status tw_hypergraph_write(const char *path, const tw_sparse *a,
                                     const tw_partition_options *options);
TW_API tw_status tw_partition_write(const char *path, const tw_tensor *partition);
TW_API tw_status tw_partition_read(const char *path, tw_tensor *out);

/* ---- Sparse x dense -------------------------------------------------------------------------- */

/* Where the sparse operand stands: C = A B, or C = B A. To transpose an operand pass
 * tw_sparse_transpose or tw_tensor_transpose of it; neither moves data. */
typedef enum { TW_LEFT = 1, TW_RIGHT } tw_side;

typedef enum { TW_NO_ACTIVATION = 0, TW_GELU, TW_GELU_TANH, TW_SILU } tw_activation;

/* Layer norm: (x - mean) / sqrt(variance + epsilon) * weight + bias. RMS norm takes 0 for the mean.
 */
typedef struct {
    size_t size;
    int rms;
    double epsilon;
    const tw_tensor *weight, *bias; /* rank 1, in x's type; NULL: ones, and zeros */
} tw_norm;
#define TW_NORM_INIT                                                                               \
    { sizeof(tw_norm), 0, 1e-5, NULL, NULL }

/* Normalises x along its last axis into y, which has its shape and float type, and may be x. */
TW_API tw_status tw_normalize(const tw_tensor *x, const tw_tensor *y, const tw_norm *norm,
                              const tw_run_options *run);

/* What is done to a product before it leaves the cache, in this order:
 *
 *     x = alpha * scale * product + bias + beta * C + residual
 *     C = norm(clamp(activation(x), min, max) * gate)
 *
 * The bias, the scale and the norm run along the dimension of C that the sparse operand gives. The
 * residual and the gate have C's shape. All have C's type, and NULL leaves one out. A folded batch
 * norm is a scale and a bias. ReLU is min = 0; NaN passes the clamp. With beta = 0, C is written
 * everywhere and never read. */
typedef struct {
    size_t size;
    double alpha, beta;
    const tw_tensor *bias;
    double min, max;
    const tw_tensor *scale, *residual, *gate;
    const tw_norm *norm;
    tw_activation activation;
} tw_epilogue;
#define TW_EPILOGUE_INIT                                                                           \
    {                                                                                              \
        sizeof(tw_epilogue), 1, 0, NULL, -INFINITY, INFINITY, NULL, NULL, NULL, NULL,              \
            TW_NO_ACTIVATION                                                                       \
    }

/* Multiplies. B and C are both vectors, or both matrices with the same leading axes, if any, for a
 * batch. Each has any float type. The product is computed in f64 if either is, and otherwise in
 * f32. `a` is planned once its products would have repaid that, and a repeated call keeps its bits.
 */
TW_API tw_status tw_matmul(const tw_sparse *a, tw_side side, const tw_tensor *b, const tw_tensor *c,
                           const tw_epilogue *epilogue, const tw_run_options *run);

/* tw_matmul on the caller's arrays, which are read in place (BSR is copied). Indices may be
 * unsorted or repeated. They are checked before C is written. Nothing is planned, and nothing is
 * kept. */
TW_API tw_status tw_matmul_arrays(const tw_sparse_arrays *a, tw_side side, const tw_tensor *b,
                                  const tw_tensor *c, const tw_epilogue *epilogue,
                                  const tw_run_options *run);

/* A batch with a matrix for each item of the first axis of B, of C, and of a residual or a gate.
 * The matrices have one shape. Items run in turn, so earlier ones are written if memory runs out.
 */
TW_API tw_status tw_matmul_each(const tw_sparse *const *a, int64_t count, tw_side side,
                                const tw_tensor *b, const tw_tensor *c, const tw_epilogue *epilogue,
                                const tw_run_options *run);

/* For operands whose width keeps changing, such as sequences. From now on the first tw_matmul
 * or tw_sddmm with `a`, or its transpose, for a type and layout plans for every width. */
TW_API tw_status tw_sparse_expect_any_width(const tw_sparse *a);

/* Fields left at 0 or NULL are the planner's to choose. */
typedef struct {
    size_t size;
    const tw_target *target; /* NULL: the host */
    /* A kernel's name as reports give it, or its first words, such as sparse, direct or dense. */
    const char *kernel;
    int64_t n_split;    /* slices of the dense operand's free dimension */
    int64_t bands;      /* bands of the summed dimension, over all tiles */
    int64_t panel;      /* columns of a slice that a tile works on at a time; rounded up */
    int64_t block_rows; /* rows of partial sums that a tile keeps between bands */
    int64_t k_split;    /* ranges of bands that go to different tiles; it divides `bands` */
    int64_t passes;     /* over the free dimension, one after another */
    int64_t block_size; /* the side of the pattern's blocks: 1, 4, 8 or 16 */
    /* The share of a tile's memory that the plan may fill. 0: 0.6, or no limit where it has caches.
     */
    double memory_proportion;
    /* What tiles exchange partial results in. 0: f64 for f64, else f32. f64 also makes the tiles
     * work in f64. With a 16-bit type they work in f32, and round what they exchange. */
    tw_dtype partials;
    /* 1: nearly empty rows and columns may be dealt last, and a graph's rows by locality. 0: never.
     */
    int reorder;
    tw_effort effort;
    int trace;                         /* the report lists every candidate, with its cost */
    tw_strips strips;                  /* of `a`, which the partitioner deals to the tiles */
    const tw_partitioner *partitioner; /* NULL: the built-in one */
    /* Ready-made; of rows of single entries, unless the above say otherwise. */
    const tw_tensor *partition;
} tw_matmul_options;
#define TW_MATMUL_OPTIONS_INIT                                                                     \
    {                                                                                              \
        sizeof(tw_matmul_options), NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0, (tw_dtype)0, 1,             \
            TW_ESTIMATE, 0, (tw_strips)0, NULL, NULL                                               \
    }

#define TW_MAX_PLANNED_WIDTH (INT64_C(1) << 40)

/* Plans the product and packs a's values. Of `b` and `c` only the type, shape and strides count. */
TW_API tw_status tw_plan_matmul(const tw_sparse *a, tw_side side, const tw_tensor *b,
                                const tw_tensor *c, const tw_matmul_options *options,
                                tw_plan **out);

/* Runs a plan on matrices of the planned types and shape. Any batch and any strides give the right
 * result; the planned ones give the planned speed. */
TW_API tw_status tw_run_matmul(const tw_plan *plan, const tw_tensor *b, const tw_tensor *c,
                               const tw_epilogue *epilogue, const tw_run_options *run);

/* ---- Layers of networks ---------------------------------------------------------------------- */

#define TW_MAX_IMAGE_AXES 3
#define TW_MAX_IMAGE_SIDE (1 << 28)

/* With no axes a layer is linear: y = x w^T, on [..., inputs]. Otherwise it is a convolution, as
 * PyTorch defines one, of [batch, channels, sides...]. w then has a row for each output channel,
 * and a column for each input channel and tap, in row-major order. The padding is zeros.
 *
 * A *gated* linear layer is a transformer's gate and up projections as one product. w has two rows
 * for each output, and so have the epilogue's bias and scale. Row 2i goes through the epilogue,
 * whose gate is row 2i + 1 with its alpha, scale and bias. */
typedef struct {
    size_t size;
    int axes;
    int64_t kernel[TW_MAX_IMAGE_AXES], stride[TW_MAX_IMAGE_AXES], dilation[TW_MAX_IMAGE_AXES];
    int64_t padding_before[TW_MAX_IMAGE_AXES], padding_after[TW_MAX_IMAGE_AXES];
    int64_t width; /* the tokens, or an image's output pixels, to plan for; 0: any */
    int trains;    /* other values will follow, so w's pattern keeps the schedule for them */
    int64_t gated;
} tw_layer_options;
#define TW_LAYER_OPTIONS_INIT                                                                      \
    { sizeof(tw_layer_options), 0, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {0}, {0}, 0, 0, 0 }

/* Plans a linear layer or a convolution with the weight `w`, for inputs of every size in w's type.
 * The plan takes about 6.5 bytes for an f32 entry, and the caller need not keep w. */
TW_API tw_status tw_plan_layer(const tw_sparse *w, const tw_layer_options *options, tw_plan **out);

/* The weight that a layer's plan holds. A quantized one comes back without its zeros. */
TW_API tw_status tw_layer_weight(const tw_plan *plan, tw_sparse **out);

/* Applies a layer's plan to x, and writes y. x has any strides. In a convolution's y, residual and
 * gate, one stride must lead through an image's pixels, as with channels first or last. No copy of
 * x's patches is made. */
TW_API tw_status tw_run_layer(const tw_plan *plan, const tw_tensor *x, const tw_tensor *y,
                              const tw_epilogue *epilogue, const tw_run_options *run);

/* How many times as fast as a good dense one the planner predicts the layer to be. Without a width,
 * it takes 128 tokens or 28 x 28 pixels. */
TW_API tw_status tw_predict_layer(const tw_sparse *w, const tw_layer_options *options,
                                  double *gain);

/* Folds a layer's bias, or NULL, and a batch norm after it into the two rows of `out`: the scale
 * and the bias of an epilogue. All have one type. */
TW_API tw_status tw_fold_batch_norm(const tw_tensor *mean, const tw_tensor *variance,
                                    const tw_norm *norm, const tw_tensor *bias,
                                    const tw_tensor *out);

/* ---- Dense x dense = sparse, softmax and attention ------------------------------------------- */

/* scale * X Y at a's entries, as a matrix that shares a's pattern; a's values are ignored. X and Y
 * have one float type. The result has `dtype`, or theirs if that is 0. */
TW_API tw_status tw_sddmm(const tw_sparse *a, const tw_tensor *x, const tw_tensor *y,
                          tw_dtype dtype, double scale, const tw_run_options *run, tw_sparse **out);

/* tw_sddmm with a pattern for each item of X's and Y's first axis. `out` receives `count` matrices,
 * or none. */
TW_API tw_status tw_sddmm_each(const tw_sparse *const *a, int64_t count, const tw_tensor *x,
                               const tw_tensor *y, tw_dtype dtype, double scale,
                               const tw_run_options *run, tw_sparse **out);

/* Plans tw_sddmm for operands of these types, shapes and strides. In the options the depth, X's
 * columns, stands for the free dimension. */
TW_API tw_status tw_plan_sddmm(const tw_sparse *a, const tw_tensor *x, const tw_tensor *y,
                               tw_dtype dtype, const tw_matmul_options *options, tw_plan **out);

/* scale * X Y at the planned pattern's entries, for operands of the planned type and shapes. */
TW_API tw_status tw_run_sddmm(const tw_plan *plan, const tw_tensor *x, const tw_tensor *y,
                              double scale, const tw_run_options *run, tw_sparse **out);

/* The softmax of scale times each row's entries, on the same pattern. A score of -Inf weighs 0,
 * at any scale and even in a row of nothing else. The scale must be finite in f32. */
TW_API tw_status tw_softmax(const tw_sparse *scores, double scale, const tw_run_options *run,
                            tw_sparse **out);

/* From the gradient at a softmax's result, `weights`, to that at its scores. They share one
 * pattern. */
TW_API tw_status tw_softmax_gradient(const tw_sparse *weights, const tw_sparse *gradient,
                                     double scale, const tw_run_options *run, tw_sparse **out);

#define TW_MAX_DEPTH (1 << 16)

typedef struct {
    size_t size;
    /* Queries and keys in a block. 0: the length over the layout's, which must be a power of two
     * unless there is one block. */
    int64_t block_rows, block_columns;
    int causal;              /* query i sees no key after key i */
    double scale;            /* NaN: 1 / sqrt(depth) */
    const tw_target *target; /* NULL: the host */
    /* Floats that are added to the scaled scores, and broadcast to [..., queries, keys]. A plan
     * takes none. */
    const tw_tensor *bias;
} tw_attention_options;
#define TW_ATTENTION_OPTIONS_INIT                                                                  \
    { sizeof(tw_attention_options), 0, 0, 0, NAN, NULL, NULL }

/* out = softmax(scale * Q K^T) V on tensors of [..., length, depth], over the blocks that `layout`
 * names. That holds bools, and any axes before its last two broadcast against the operands'; NULL
 * names all. A masked key takes no part at all, and a query that sees none gives zeros. Q, K and V
 * have one float type, and `out` any. */
TW_API tw_status tw_attention(const tw_tensor *q, const tw_tensor *k, const tw_tensor *v,
                              const tw_tensor *layout, const tw_tensor *out,
                              const tw_attention_options *options, const tw_run_options *run);

/* From the gradient at tw_attention's output to those at q, k and v, which have their shapes and
 * type. The scores are recomputed. Each thread's scratch holds those of up to 64 queries, and may
 * hold one item's gradients at k and v, so it grows with the keys. There is no plan to size a
 * workspace by: leave that NULL. */
TW_API tw_status tw_attention_gradient(const tw_tensor *q, const tw_tensor *k, const tw_tensor *v,
                                       const tw_tensor *layout, const tw_tensor *gradient,
                                       const tw_tensor *at_q, const tw_tensor *at_k,
                                       const tw_tensor *at_v, const tw_attention_options *options,
                                       const tw_run_options *run);

/* Plans tw_attention, which saves reading the layout at each call. Of q, k, v and `result` only the
 * types and shapes count. */
TW_API tw_status tw_plan_attention(const tw_tensor *q, const tw_tensor *k, const tw_tensor *v,
                                   const tw_tensor *layout, const tw_tensor *result,
                                   const tw_attention_options *options, tw_plan **out);

/* Attends with a plan's layout and options, on operands of the planned types and shapes. */
TW_API tw_status tw_run_attention(const tw_plan *plan, const tw_tensor *q, const tw_tensor *k,
                                  const tw_tensor *v, const tw_tensor *out,
                                  const tw_run_options *run);

/* ---- Reductions ------------------------------------------------------------------------------ */

typedef enum {
    TW_SUM = 1,
    TW_SUM_SQUARES,
    TW_MEAN,
    TW_PROD,
    TW_MIN,
    TW_MAX,
    TW_LOGSUMEXP,
    TW_ALL,
    TW_ANY
} tw_reduce_op;

/* "sum", "sum_squares" and so on; NULL for a number that is no operation. */
TW_API const char *tw_reduce_op_name(tw_reduce_op op);

/* The natural type of a result. Floats keep theirs. Integers and bools give TW_I64 (TW_U64 keeps
 * its own), but their own type under min and max, and TW_F64 under mean and logsumexp. all and any
 * give TW_BOOL. */
TW_API tw_dtype tw_reduce_dtype(tw_reduce_op op, tw_dtype input);

/* The most blocks that one reduction's placements may cut its input into. */
#define TW_MAX_PLACED_BLOCKS (1 << 18)

/* Sums are pairwise. NaN comes through min and max. No terms give the operation's identity, and NaN
 * for a mean. Integers wrap round. */
typedef struct {
    size_t size;
    tw_reduce_op op;
    /* The type that terms are combined in. 0: 64-bit integers for an integer result, but min and
     * max need no more than x's own; f64 if x or out is, or x holds integers; else f32. With a
     * 16-bit type tiles work in f32, and round what they exchange. */
    tw_dtype partials;
    uint64_t axes; /* bit i: axis i is reduced */
    const tw_tensor *x;
    const tw_tensor *out; /* x's shape without those axes, or with 1 for them; any type that fits */
    double scale;         /* multiplies the result, or is added to a logsumexp; NaN: none */
    int update;           /* combines the result with what out holds, by the operation itself */
    /* Where x and out lie, or NULL for wherever the planner likes. Each is a tensor of integers
     * with the rank of what it places, which it cuts into as many even blocks along each axis as it
     * has elements there. An element is its block's tile. */
    const tw_tensor *placement, *out_placement;
} tw_reduction;
#define TW_REDUCTION_INIT                                                                          \
    { sizeof(tw_reduction), TW_SUM, (tw_dtype)0, 0, NULL, NULL, NAN, 0, NULL, NULL }

/* Runs an array of `count` reductions as one job, on the host. The bits of a result do not depend
 * on the number of threads. */
TW_API tw_status tw_reduce(const tw_reduction *reductions, int64_t count,
                           const tw_run_options *run);

/* Reduces `a` in place of the reduction's x, which is ignored. Absent entries are zeros. Terms are
 * combined in f64, and within a row or a column not always pairwise. */
TW_API tw_status tw_sparse_reduce(const tw_sparse *a, const tw_reduction *reduction,
                                  const tw_run_options *run);

/* Where the last partial results are combined: on the tiles of the output, or spread evenly and
 * then moved.
 */
typedef enum { TW_AT_DESTINATION = 1, TW_SPREAD_OUT } tw_ending;

/* "destination" or "spread"; NULL for a number that is no ending. */
TW_API const char *tw_ending_name(tw_ending ending);

typedef struct {
    size_t size;
    const tw_target *target; /* NULL: the host */
    int middle_stages;       /* -1: the planner's choice */
    tw_ending ending;        /* 0: the planner's choice */
} tw_reduce_options;
#define TW_REDUCE_OPTIONS_INIT                                                                     \
    { sizeof(tw_reduce_options), NULL, -1, (tw_ending)0 }

/* Plans tw_reduce. Of each x and out only the type, shape and strides count. */
TW_API tw_status tw_plan_reduce(const tw_reduction *reductions, int64_t count,
                                const tw_reduce_options *options, tw_plan **out);

/* Runs a plan on arrays of tensors, one for each reduction, with the planned types, shapes and
 * strides. */
TW_API tw_status tw_run_reduce(const tw_plan *plan, const tw_tensor *x, const tw_tensor *out,
                               const tw_run_options *run);

/* The modelled cycles of a balanced reduction: `tiles` tiles each hold `values` partials of the
 * same outputs, and each takes an equal share of the outputs. The exchange includes its barrier. */
TW_API tw_status tw_balanced_reduction_cycles(const tw_target *target, tw_reduce_op op,
                                              tw_dtype partials, int64_t tiles, int64_t values,
                                              int update, double *exchange, double *compute);

/* ---- Graphs ---------------------------------------------------------------------------------- */

/* Directed edges, sorted by target. Repeated edges are separate edges. The edges of one target keep
 * their order, so no result depends on the number of threads. */
typedef struct tw_graph tw_graph;

typedef struct {
    size_t size;
    int64_t sources, targets; /* how many nodes there are of each kind */
    /* So many first nodes get an edge from themselves. Unless `keep_loops` is set, the list's own
     * self-loops are left out, and a node's last one lends its weight or bias to the new loop. */
    int64_t loops;
    int keep_loops;
    /* Looks the list up by a hash of its content among the latest graphs, and keeps it there. */
    int remember;
} tw_graph_options;
#define TW_GRAPH_OPTIONS_INIT                                                                      \
    { sizeof(tw_graph_options), 0, 0, 0, 0, 0 }

/* A graph from integers of [2, edges] in any order: the sources, and then the targets. */
TW_API tw_status tw_graph_from_edges(const tw_tensor *edges, const tw_graph_options *options,
                                     const tw_run_options *run, tw_graph **out);

/* An edge for each entry, from its column to its row, in canonical order. The values are the
 * weights of an aggregation that is given none. It shares a's storage. */
TW_API tw_status tw_graph_from_sparse(const tw_sparse *a, tw_graph **out);

TW_API void tw_graph_free(tw_graph *graph);

/* Forgets the remembered graphs, and bounds the bytes that later ones may take together. */
#define TW_GRAPH_CACHE_BYTES (INT64_C(256) << 20)
TW_API tw_status tw_set_graph_cache(int64_t bytes);

/* Since the process began: the edge lists that were sorted, and those that were recognised. */
typedef struct {
    int64_t sorted, recognised;
} tw_graph_counts;
TW_API tw_graph_counts tw_get_graph_counts(void);

/* Each target's `op` over the terms weight * x[source] of its edges, or zeros if it has none. A
 * mean divides by the number of edges. NaN comes through. Every tensor has any float type, and the
 * arithmetic is in f64 if one is, and otherwise in f32. */
typedef struct {
    size_t size;
    tw_reduce_op op;          /* TW_SUM, TW_MEAN, TW_MIN or TW_MAX */
    const tw_tensor *x;       /* [sources, ...] */
    const tw_tensor *weights; /* [edges]; NULL: ones */
    double loop_weight;       /* beside `weights`, of an added loop that has none */
    /* A sum as in a graph convolution: each term is divided by the square roots of the total
     * weights into its source and into its target. A total of zero gives zero. */
    int normalize;
} tw_aggregation;
#define TW_AGGREGATION_INIT                                                                        \
    { sizeof(tw_aggregation), TW_SUM, NULL, NULL, 1, 0 }

/* Aggregates over each target's edges, as tw_aggregation describes. `out` is [targets, ...]. */
TW_API tw_status tw_aggregate(const tw_graph *graph, const tw_aggregation *aggregation,
                              const tw_tensor *out, const tw_run_options *run);

/* tw_aggregate over a list of [2, edges], the sources and then the targets, that is used once.
 * Nothing is kept. */
TW_API tw_status tw_aggregate_edges(const tw_tensor *edges, const tw_aggregation *aggregation,
                                    const tw_tensor *out, const tw_run_options *run);

/* From the gradient at tw_aggregate's result to those at x and the weights; either may be NULL, and
 * the second must be with `normalize`. That at x of a sum or mean does not need x. As in PyTorch's
 * scatter_reduce, the terms that tie for a minimum or a maximum share its gradient evenly, and one
 * of zero counts one term more. */
TW_API tw_status tw_aggregate_gradient(const tw_graph *graph, const tw_aggregation *aggregation,
                                       const tw_tensor *at_out, const tw_tensor *at_x,
                                       const tw_tensor *at_weights, const tw_run_options *run);

/* An edge's score for one head, from its target's query q and its source's key k. */
typedef enum {
    TW_DOT = 1, /* scale * q . k + bias */
    TW_GAT,     /* leaky_relu(scale * (q + k) + bias), where the depth is 1 */
    TW_GATV2    /* scale * mix . leaky_relu(q + k) + bias */
} tw_scoring;

typedef struct {
    const tw_tensor *queries, *keys; /* [targets, heads, depth] and [sources, heads, depth] */
    const tw_tensor *values;         /* [sources, heads, any depth] */
    const tw_tensor *mix;            /* [heads, depth]; for TW_GATV2 only */
    const tw_tensor *bias;           /* [edges, heads], or NULL */
} tw_graph_operands;

typedef struct {
    size_t size;
    tw_scoring scoring;
    double scale;   /* NaN: 1 / sqrt(depth) for TW_DOT, and otherwise 1 */
    double slope;   /* of the leaky ReLU, below zero */
    double dropout; /* the chance that a weight is zeroed; the others grow to make up for it */
    uint64_t seed;  /* with the graph, it decides which are */
} tw_graph_attention_options;
#define TW_GRAPH_ATTENTION_OPTIONS_INIT                                                            \
    { sizeof(tw_graph_attention_options), TW_DOT, NAN, 0.2, 0, 0 }

/* For each target and head, the sum of its sources' values, weighed by the softmax of its edges'
 * scores, or zeros if it has none. Types are as in an aggregation. A matrix's values are ignored.
 */
TW_API tw_status tw_graph_attention(const tw_graph *graph, const tw_graph_operands *operands,
                                    const tw_tensor *out, const tw_graph_attention_options *options,
                                    const tw_run_options *run);

/* From the gradient at tw_graph_attention's result to `at`, which has a tensor for each operand. It
 * allocates two numbers for each edge and head. */
TW_API tw_status tw_graph_attention_gradient(const tw_graph *graph,
                                             const tw_graph_operands *operands,
                                             const tw_tensor *at_out, const tw_graph_operands *at,
                                             const tw_graph_attention_options *options,
                                             const tw_run_options *run);

/* ---- Products of dense stacks ---------------------------------------------------------------- */

/* C = alpha A B + beta C, for A [..., M, K] and B [..., K, N] whose leading axes broadcast. As in
 * NumPy either may be a vector [K], and C then lacks its axis. Each tensor has any float type; the
 * arithmetic is in f64 if one is, and otherwise in f32. With beta = 0, C is not read. */
TW_API tw_status tw_gemm(const tw_tensor *a, const tw_tensor *b, const tw_tensor *c, double alpha,
                         double beta, const tw_run_options *run);

/* Fields left at 0 or NULL are the planner's to choose. */
typedef struct {
    size_t size;
    const tw_target *target; /* NULL: the host */
    const char *strategy;    /* "lanes", "tiles", "dots" or "packed" */
    int trace;               /* the report lists every candidate, with its cost */
} tw_gemm_options;
#define TW_GEMM_OPTIONS_INIT                                                                       \
    { sizeof(tw_gemm_options), NULL, NULL, 0 }

/* Plans tw_gemm for tensors of these types, shapes and strides. They need no data. */
TW_API tw_status tw_plan_gemm(const tw_tensor *a, const tw_tensor *b, const tw_tensor *c,
                              const tw_gemm_options *options, tw_plan **out);

/* C = alpha A B + beta C, for tensors of the planned types, shapes and strides. */
TW_API tw_status tw_run_gemm(const tw_plan *plan, const tw_tensor *a, const tw_tensor *b,
                             const tw_tensor *c, double alpha, double beta,
                             const tw_run_options *run);

/* ---- Cholesky factors and triangular solves -------------------------------------------------- */

#define TW_MAX_ORDER (1 << 18)

/* A = L L^T for each matrix of [..., N, N]. Each tensor has any float type; the arithmetic is in
 * f64 if a matrix is, and otherwise in f32. Outputs that are NULL are left out. The factor may be
 * the very view that `a` is, and `x` the one that `b` is. */
typedef struct {
    size_t size;
    tw_triangle triangle; /* the one that is read; with TW_UPPER the factor is L^T */
    const tw_tensor *a;
    const tw_tensor *factor; /* its other triangle is zeroed */
    /* Integers, [...]. As in LAPACK: 0, or the number, from 1, of the first pivot that is not
     * positive. That matrix's results hold NaN from there on, and the others' are as ever. Without
     * `info` everything is written all the same, and the call gives TW_ERROR_PIVOT. */
    const tw_tensor *info;
    const tw_tensor *logdet; /* [...] */
    /* A X = B. B is [N], or [..., N, K] with leading axes that broadcast against a's. A factor that
     * many right-hand sides share is made once. */
    const tw_tensor *b, *x;
} tw_factoring;
#define TW_FACTORING_INIT                                                                          \
    { sizeof(tw_factoring), TW_LOWER, NULL, NULL, NULL, NULL, NULL, NULL }

/* Factors a stack of positive definite matrices, and writes the outputs that `factoring` names. */
TW_API tw_status tw_cholesky(const tw_factoring *factoring, const tw_run_options *run);

/* A matrix in each lane of a vector, a whole matrix for each tile, or blocks dealt over tiles. */
typedef enum { TW_IN_LANES = 1, TW_KEPT_WHOLE, TW_DEALT } tw_strategy;

/* "lanes", "whole" or "dealt"; NULL for a number that is no strategy. */
TW_API const char *tw_strategy_name(tw_strategy strategy);

/* Fields left at 0 or NULL are the planner's to choose. */
typedef struct {
    size_t size;
    const tw_target *target; /* NULL: the host */
    int64_t block_size;      /* rounded up to whole vectors */
    tw_strategy strategy;
    int trace; /* the report lists every candidate, with its cost */
} tw_cholesky_options;
#define TW_CHOLESKY_OPTIONS_INIT                                                                   \
    { sizeof(tw_cholesky_options), NULL, 0, (tw_strategy)0, 0 }

/* Plans tw_cholesky. Of the tensors only the types and shapes count. */
TW_API tw_status tw_plan_cholesky(const tw_factoring *factoring, const tw_cholesky_options *options,
                                  tw_plan **out);

/* Runs a plan on a factoring with the planned types, order and number of matrices, and the planned
 * number of right-hand sides or none. */
TW_API tw_status tw_run_cholesky(const tw_plan *plan, const tw_factoring *factoring,
                                 const tw_run_options *run);

/* An uninitialised `a`, with strides that the plan reads without transposing. Release it with
 * tw_tensor_free. */
TW_API tw_status tw_create_cholesky_input(const tw_plan *plan, tw_tensor *out);

typedef struct {
    size_t size;
    tw_side side;      /* T X = B, or X T = B, where B is [N] or [..., K, N] */
    int transpose;     /* T is the transpose of `l` */
    int unit_diagonal; /* l's own is not read */
} tw_solve_options;
#define TW_SOLVE_OPTIONS_INIT                                                                      \
    { sizeof(tw_solve_options), TW_LEFT, 0, 0 }

/* Solves T X = B or X T = B, where T is one triangle of each matrix of `l`, or its transpose. `b`
 * and `x` are as in tw_factoring. A zero on the diagonal gives TW_ERROR_PIVOT, after `x` is
 * written. */
TW_API tw_status tw_solve_triangular(const tw_tensor *l, tw_triangle triangle, const tw_tensor *b,
                                     const tw_tensor *x, const tw_solve_options *options,
                                     const tw_run_options *run);

/* Solves A X = B from A's Cholesky factor, of which `triangle` is read. `b` and `x` are as in
 * tw_factoring. A zero on the diagonal gives TW_ERROR_PIVOT, after `x` is written. */
TW_API tw_status tw_cho_solve(const tw_tensor *l, tw_triangle triangle, const tw_tensor *b,
                              const tw_tensor *x, const tw_run_options *run);

/* The logarithm of each A's determinant, [...], from its Cholesky factor. It reads only the
 * diagonal, on the calling thread and without scratch. */
TW_API tw_status tw_cho_logdet(const tw_tensor *l, const tw_tensor *logdet,
                               const tw_run_options *run);

/* The whole, symmetric inverse of each positive definite A, from A or from its factor. `inverse`
 * has the input's shape, and may not overlap it. */
TW_API tw_status tw_inverse_positive(const tw_tensor *a, tw_triangle triangle,
                                     const tw_tensor *inverse, const tw_run_options *run);
TW_API tw_status tw_cho_inverse(const tw_tensor *l, tw_triangle triangle, const tw_tensor *inverse,
                                const tw_run_options *run);

typedef struct {
    size_t size;
    tw_triangle triangle;        /* the one that is read */
    int factored;                /* `covariance` holds the factors */
    const tw_tensor *covariance; /* [..., N, N] */
    const tw_tensor *mean;       /* [..., N], or NULL for zero */
} tw_gaussian;
#define TW_GAUSSIAN_INIT                                                                           \
    { sizeof(tw_gaussian), TW_LOWER, 0, NULL, NULL }

/* (x - mean)^T covariance^-1 (x - mean), or the log-density, for each vector of `x`, [..., N]. The
 * leading axes of all three broadcast, and are `out`'s shape. */
TW_API tw_status tw_mahalanobis_squared(const tw_gaussian *gaussian, const tw_tensor *x,
                                        const tw_tensor *out, const tw_run_options *run);
TW_API tw_status tw_gaussian_logpdf(const tw_gaussian *gaussian, const tw_tensor *x,
                                    const tw_tensor *out, const tw_run_options *run);

#ifdef __cplusplus
}
#endif

#endif
