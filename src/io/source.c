#include "io/source.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/interrupt.h"
#include "base/memory.h"

/* The longest exact decimal form of an f64 has 1077 characters. */
enum { LONGEST_WORD = 2048, LEAST_SLICE_BYTES = 1 << 15 };

tw_status tw_open_source(const char *path, const tw_read_options *options, tw_source *source) {
    *source = (tw_source){.path = path, .options = TW_READ_OPTIONS_INIT, .line = 1};
    TW_REQUIRE(path);
    TW_TRY(tw_take_options(&source->options, options, "options"));
    const tw_file_share *share = source->options.share;
    if (share && (share->part < 0 || share->part >= share->parts || share->parts > INT32_MAX))
        return TW_FAIL(TW_ERROR_VALUE, "share: there is no part %" PRId64 " of %" PRId64,
                       share->part, share->parts);
    source->next = source->end = source->buffer = tw_allocate(TW_SOURCE_BYTES + 1, 1);
    source->c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!source->buffer || !source->c_locale)
        return TW_FAIL(TW_ERROR_MEMORY, "out of memory for reading %s", path);
    *source->end = '\0';
    struct stat facts;
    if (stat(path, &facts) != 0 || !(source->file = gzopen(path, "rbe")))
        return tw_system_failure("read", path);
    gzbuffer(source->file, 1 << 16);
    source->file_bytes = S_ISREG(facts.st_mode) ? facts.st_size : 0;
    return TW_OK;
}

tw_status tw_close_source(tw_source *source, tw_status status) {
    int cause = errno;
    if (source->file)
        gzclose(source->file);
    if (source->c_locale)
        freelocale(source->c_locale);
    free(source->buffer);
    errno = cause;
    return source->failure ? source->failure : status;
}

void tw_set_source_error(const tw_source *source, const char *format, ...) {
    if (source->failure)
        return;
    char cause[TW_MESSAGE_BYTES / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (source->line)
        tw_set_error("%s: line %" PRId64 ": %s", source->path, source->line, cause);
    else
        tw_set_error("%s: %s", source->path, cause);
}

static void refill(tw_source *source) {
    size_t kept = (size_t)(source->end - source->next);
    memmove(source->buffer, source->next, kept);
    int wanted = (int)(TW_SOURCE_BYTES - kept), error;
    int got = gzread(source->file, source->buffer + kept, (unsigned)wanted);
    source->next = source->buffer;
    source->end = source->buffer + kept + tw_max(got, 0);
    *source->end = '\0';
    source->drained = got < wanted;
    gzerror(source->file, &error);
    if (error == Z_ERRNO)
        source->failure = tw_system_failure("read", source->path);
    else if (error == Z_MEM_ERROR)
        source->failure = TW_FAIL(TW_ERROR_MEMORY, "out of memory for reading %s", source->path);
    else if (error != Z_OK)
        source->failure = TW_FAIL(TW_ERROR_FORMAT, "%s: the gzip data is %s", source->path,
                                  error == Z_BUF_ERROR ? "cut short" : "damaged");
    else if ((source->failure = tw_poll()) != TW_OK)
        source->drained = true;
    else if (source->options.progress && source->file_bytes > 0)
        source->options.progress(source->options.context, fmin(1, (double)gzoffset(source->file) /
                                                                      (double)source->file_bytes));
}

/* Returns the next byte, or EOF, with enough after it in the buffer for any word. */
static inline int peek(tw_source *source) {
    if (source->end - source->next <= LONGEST_WORD && !source->drained)
        refill(source);
    return source->next < source->end ? (unsigned char)*source->next : EOF;
}

bool tw_take_prefix(tw_source *source, const char *prefix) {
    size_t length = strlen(prefix);
    if (peek(source) == EOF || strncmp(source->next, prefix, length) != 0)
        return false;
    source->next += length;
    return true;
}

int64_t tw_take_bytes(tw_source *source, void *to, int64_t count) {
    int64_t done = 0;
    while (done < count && peek(source) != EOF) {
        int64_t piece = tw_min(count - done, source->end - source->next);
        if (to)
            memcpy((char *)to + done, source->next, (size_t)piece);
        source->next += piece;
        done += piece;
    }
    return done;
}

int64_t tw_skip_bytes(tw_source *source, int64_t count) {
    const int64_t buffered = source->end - source->next;
    if (count <= buffered + TW_SOURCE_BYTES || !source->file_bytes || !gzdirect(source->file))
        return tw_take_bytes(source, NULL, count);
    const int64_t leap = tw_min(count - buffered, source->file_bytes - gztell(source->file));
    if (leap <= 0 || gzseek(source->file, leap, SEEK_CUR) < 0)
        return tw_take_bytes(source, NULL, count);
    source->next = source->end;
    return buffered + leap;
}

static bool is_blank(const tw_source *source, int c) {
    return c == ' ' || c == '\t' || c == '\f' || c == '\v' || (c == ',' && source->commas);
}

static bool ends_line(int c) {
    return c == '\n' || c == '\r';
}

/* The start of the last line that begins after `first` and before `at`, or else `first`. A CR LF
 * pair is never split. */
static char *line_before(char *first, char *at) {
    while (at > first && !(at[-1] == '\n' || (at[-1] == '\r' && *at && *at != '\n')))
        at--;
    return at;
}

int tw_slice_source(tw_source *source, int most, tw_source *slices) {
    if (!source->drained && source->end - source->next < TW_SOURCE_BYTES / 2)
        refill(source);
    const int64_t bytes = source->end - source->next;
    const int64_t pieces = tw_min(most, 1 + bytes / LEAST_SLICE_BYTES);
    int count = 0;
    char *first = source->next;
    for (int64_t piece = 1; piece <= pieces; piece++) {
        char *end = line_before(first, source->next + tw_share(bytes, pieces, piece));
        if (end > first)
            slices[count++] = (tw_source){.path = source->path,
                                          .c_locale = source->c_locale,
                                          .next = first,
                                          .end = end,
                                          .drained = true};
        first = end;
    }
    return count;
}

int tw_seek_any_word(tw_source *source, bool comments) {
    bool in_comment = false;
    for (int c; (c = peek(source)) != EOF; source->next++) {
        if (ends_line(c)) {
            source->line += c == '\n' || source->next[1] != '\n';
            in_comment = false;
        } else if (comments && c == '%') {
            in_comment = true;
        } else if (!in_comment && !is_blank(source, c)) {
            return c;
        }
    }
    return EOF;
}

tw_word tw_take_word(tw_source *source) {
    while (is_blank(source, peek(source)))
        source->next++;
    tw_word word = {source->next, 0};
    for (; source->next < source->end && word.length < LONGEST_WORD; source->next++, word.length++)
        if (is_blank(source, *source->next) || ends_line(*source->next))
            break;
    return word;
}

tw_quotation tw_quote(tw_word word) {
    tw_quotation quoted = {"\""};
    int length = (int)tw_min(word.length, sizeof quoted.text - sizeof "\"...\"");
    for (int i = 0; i < length; i++)
        quoted.text[i + 1] =
            (char)(word.text[i] >= ' ' && word.text[i] <= '~' ? word.text[i] : '?');
    snprintf(quoted.text + length + 1, sizeof "...\"", "%s\"", length < word.length ? "..." : "");
    return quoted;
}

typedef struct {
    char text[LONGEST_WORD + 1];
} numeral;

/* Takes the next word, and copies it for strtod, with an E for the D of Fortran's exponents. */
static tw_word take_numeral(tw_source *source, numeral *copy) {
    const tw_word word = tw_take_word(source);
    memcpy(copy->text, word.text, (size_t)word.length);
    copy->text[word.length] = '\0';
    char *exponent = copy->text + strspn(copy->text, "+-.0123456789");
    if (*exponent == 'D' || *exponent == 'd')
        *exponent = 'E';
    errno = 0;
    return word;
}

static tw_status check_number(tw_source *source, const char *what, const char *kind, tw_word word,
                              bool valid) {
    if (!word.length)
        return TW_REFUSE(source, "%s is missing", what);
    if (!valid || word.length == LONGEST_WORD)
        return TW_REFUSE(source, "%s is %s, which is not %s", what, tw_quote(word).text, kind);
    return TW_OK;
}

/* A long double holds any 64-bit integer exactly. */
static tw_status take_whole(tw_source *source, const char *what, long double least,
                            long double most, long double *value) {
    numeral copy;
    const tw_word word = take_numeral(source, &copy);
    char *end;
    *value = strtold_l(copy.text, &end, source->c_locale);
    TW_TRY(check_number(source, what, "a whole number", word,
                        end == copy.text + word.length && *value == floorl(*value)));
    if (*value < least || *value > most)
        return TW_REFUSE(source, "%s is %s, out of the range %.0Lf to %.0Lf", what,
                         tw_quote(word).text, least, most);
    return TW_OK;
}

tw_status tw_take_any_integer(tw_source *source, const char *what, int64_t least, int64_t most,
                              int64_t *value) {
    long double whole;
    TW_TRY(take_whole(source, what, least, most, &whole));
    *value = (int64_t)whole;
    return TW_OK;
}

tw_status tw_take_any_real(tw_source *source, const char *what, double *value) {
    numeral copy;
    const tw_word word = take_numeral(source, &copy);
    char *end;
    *value = strtod_l(copy.text, &end, source->c_locale);
    TW_TRY(check_number(source, what, "a number", word, end == copy.text + word.length));
    if (errno == ERANGE && isinf(*value))
        return TW_REFUSE(source, "%s is %s, which overflows f64", what, tw_quote(word).text);
    return TW_OK;
}

tw_status tw_end_any_line(tw_source *source, const char *what) {
    tw_word word = tw_take_word(source);
    if (word.length && *word.text != '%')
        return TW_REFUSE(source, "unexpected %s after %s", tw_quote(word).text, what);
    source->next -= word.length;
    return TW_OK;
}
