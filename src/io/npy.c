/* NumPy's npy: the magic, two bytes of version, the header's length (two bytes in version 1, then
 * four), a Python dict with the keys descr, fortran_order and shape, and the elements. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "io/formats.h"
#include "io/window.h"
#include "tensor/tensor.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "elements are written in the host's byte order");

enum { LONGEST_HEADER = 10000, HEADER_ALIGNMENT = 64, PIECE_BYTES = 1 << 20 };

/* With the other spellings that numpy.dtype takes on 64-bit Linux. */
static const struct element_type {
    char name[3];
    tw_dtype dtype;
    const char *aliases;
} types[] = {{"f4", TW_F32, " f float32 single "},
             {"f8", TW_F64, " d float64 double float "},
             {"f2", TW_F16, " e float16 half "},
             {"b1", TW_BOOL, " ? bool bool_ "},
             {"i4", TW_I32, " i int32 intc "},
             {"i8", TW_I64, " l q p n int64 int int_ intp long longlong "},
             {"i1", TW_I8, " b int8 byte "},
             {"i2", TW_I16, " h int16 short "},
             {"u1", TW_U8, " B uint8 ubyte "},
             {"u2", TW_U16, " H uint16 ushort "},
             {"u4", TW_U32, " I uint32 uintc "},
             {"u8", TW_U64, " L Q P N uint64 uint uintp ulong ulonglong "}};

typedef struct {
    const struct element_type *type;
    bool big_endian, fortran_order;
    int rank;
    int64_t shape[TW_MAX_RANK];
} header;

static size_t size_of(const struct element_type *type) {
    return (size_t)(type->name[1] - '0');
}

/* What follows "'key':" in the dict, or "". */
static const char *value_of(const char *dict, const char *key) {
    const char *found = strstr(dict, key);
    return found ? found + strlen(key) + strspn(found + strlen(key), "'\": \t\r\n") : "";
}

static tw_status parse_type(tw_source *source, const char *descr, header *h) {
    const tw_word word = {descr, (int)strcspn(descr, "'\"")};
    const int marked = word.length && strchr("<>|=", *descr); /* with a byte order */
    char name[16], spaced[sizeof name + 2];
    snprintf(name, sizeof name, "%.*s", word.length - marked, descr + marked);
    snprintf(spaced, sizeof spaced, " %s ", name);
    h->big_endian = *descr == '>';
    for (h->type = types; !strchr(name, ' ') && h->type < types + TW_COUNT_OF(types); h->type++)
        if (strcmp(name, h->type->name) == 0 || strstr(h->type->aliases, spaced))
            return TW_OK;
    if (*name == 'c' || *name == 'F' || *name == 'D')
        return TW_REFUSE(source, "complex values are not supported");
    return TW_REFUSE(source,
                     "the element type %s is not supported: use real numbers, integers or bool",
                     tw_quote(word).text);
}

static tw_status parse_shape(tw_source *source, const char *tuple, header *h) {
    if (*tuple++ != '(')
        return TW_REFUSE(source, "the npy header has no shape");
    for (h->rank = 0; *(tuple += strspn(tuple, " ,L\t\r\n")) != ')'; h->rank++) {
        if (h->rank == TW_MAX_RANK)
            return TW_REFUSE(source, "the shape has more than %d axes", TW_MAX_RANK);
        char *end;
        errno = 0;
        h->shape[h->rank] = strtoll(tuple, &end, 10);
        if (end == tuple || errno || h->shape[h->rank] < 0)
            return TW_REFUSE(source, "the npy header's shape is not a tuple of 64-bit lengths");
        tuple = end;
    }
    return TW_OK;
}

static tw_status read_header(tw_source *source, header *h) {
    uint8_t version[2];
    uint32_t length = 0;
    char dict[LONGEST_HEADER + 1];
    if (tw_take_bytes(source, version, 2) < 2 || version[0] < 1 || version[0] > 3)
        return TW_REFUSE(source, "the npy version is not 1, 2 or 3");
    tw_take_bytes(source, &length, version[0] == 1 ? 2 : 4);
    if (length > LONGEST_HEADER)
        return TW_REFUSE(source, "the npy header is longer than %d bytes", LONGEST_HEADER);
    if (!length || tw_take_bytes(source, dict, length) < length)
        return TW_REFUSE(source, "the file ends in its npy header");
    dict[length] = '\0';
    const char *order = value_of(dict, "fortran_order");
    h->fortran_order = strncmp(order, "True", 4) == 0;
    if (!h->fortran_order && strncmp(order, "False", 5) != 0)
        return TW_REFUSE(source, "the npy header has no fortran_order");
    TW_TRY(parse_type(source, value_of(dict, "descr"), h));
    return parse_shape(source, value_of(dict, "shape"), h);
}

/* The window's bytes: runs of `kept`, starting at `first` and `period` apart. */
typedef struct {
    int64_t total, period, first, kept;
} byte_runs;

static byte_runs runs_of(const header *h, const tw_window *window) {
    int64_t step = (int64_t)size_of(h->type), total = step;
    for (int axis = 0; axis < h->rank; axis++) {
        total *= h->shape[axis];
        step *= (h->fortran_order ? axis < window->axis : axis > window->axis) ? h->shape[axis] : 1;
    }
    if (!h->rank || window->count == h->shape[window->axis])
        return (byte_runs){total, total, 0, total};
    return (byte_runs){total, step * h->shape[window->axis], step * window->first,
                       step * window->count};
}

static tw_status read_bytes(tw_source *source, const byte_runs *c, tw_array *bytes) {
    for (int64_t done = 0, wanted, got; done < c->total; done += got) {
        const int64_t at =
            done < c->first ? c->period - (c->first - done) : (done - c->first) % c->period;
        if (at < c->kept) {
            wanted = tw_min(c->kept - at, PIECE_BYTES);
            char *piece = tw_array_extend(bytes, wanted, 1);
            if (!piece)
                return TW_ERROR_MEMORY;
            got = tw_take_bytes(source, piece, wanted);
        } else {
            wanted = tw_min(c->period - at, c->total - done);
            got = tw_skip_bytes(source, wanted);
        }
        if (got < wanted)
            return TW_REFUSE(source,
                             "the file ends after %" PRId64 " of its %" PRId64 " bytes of data",
                             done + got, c->total);
    }
    /* Like numpy.load, ignore what follows, but reach a gzip stream's checksum. */
    if (!gzdirect(source->file))
        tw_skip_bytes(source, INT64_MAX);
    return TW_OK;
}

static void copy_in_native_order(const header *h, const tw_array *bytes, char *to) {
    const char *from = bytes->items;
    const int64_t last = (int64_t)size_of(h->type) - 1;
    if (!h->big_endian && bytes->count)
        memcpy(to, from, (size_t)bytes->count);
    for (int64_t at = 0; h->big_endian && at < bytes->count; at++)
        to[at] = from[at ^ last];
}

tw_status tw_read_npy(tw_source *source, tw_contents *contents) {
    header h;
    source->line = 0;
    TW_TRY(read_header(source, &h));
    tw_tensor shaped = tw_tensor_view(NULL, h.type->dtype, h.rank, h.shape);
    if (tw_check_layout(&shaped, source->path) != TW_OK)
        return TW_ERROR_LIMIT;
    const tw_window window = tw_open_window(source, shaped.rank, shaped.shape);
    const byte_runs wanted = runs_of(&h, &window);
    if (h.fortran_order)
        shaped = tw_tensor_transpose(&shaped);
    tw_array bytes = {0};
    tw_status status = read_bytes(source, &wanted, &bytes);
    if (status == TW_OK)
        status = tw_tensor_create(shaped.dtype, shaped.rank, shaped.shape, &contents->dense);
    if (status == TW_OK)
        copy_in_native_order(&h, &bytes, contents->dense.data);
    if (status == TW_OK && h.fortran_order)
        contents->dense = tw_tensor_transpose(&contents->dense);
    free(bytes.items);
    return status;
}

static void write_header(tw_sink *sink, const struct element_type *type, const tw_tensor *tensor) {
    enum { PREAMBLE = sizeof TW_NPY_MAGIC - 1 + 4 };
    char dict[LONGEST_HEADER];
    int length = snprintf(dict, sizeof dict, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                          size_of(type) == 1 ? '|' : '<', type->name);
    for (int axis = 0; axis < tensor->rank; axis++)
        length += snprintf(dict + length, sizeof dict - (size_t)length, "%" PRId64 ", ",
                           tensor->shape[axis]);
    int padded = (int)tw_round_up(PREAMBLE + length + 3, HEADER_ALIGNMENT) - PREAMBLE;
    tw_put_text(sink, TW_NPY_MAGIC);
    tw_put_bytes(sink, (uint8_t[]){1, 0, (uint8_t)padded, (uint8_t)(padded >> 8)}, 4);
    tw_put_text(sink, "%s%-*s\n", dict, padded - length - 1, ")}");
}

tw_status tw_begin_npy(tw_sink *sink, const tw_tensor *tensor) {
    const struct element_type *type = types;
    while (type->dtype != tensor->dtype)
        if (++type == types + TW_COUNT_OF(types))
            return TW_FAIL(TW_ERROR_TYPE, "%s: npy cannot hold %s", sink->path,
                           tw_dtype_name(tensor->dtype));
    write_header(sink, type, tensor);
    return TW_OK;
}

void tw_put_npy(tw_sink *sink, tw_dtype dtype, const char *elements, int64_t stride,
                int64_t count) {
    const size_t size = tw_dtype_size(dtype);
    const int64_t run = stride == (int64_t)size ? count : 1;
    for (int64_t i = 0; i < count; i += run)
        tw_put_bytes(sink, elements + i * stride, (size_t)run * size);
}
