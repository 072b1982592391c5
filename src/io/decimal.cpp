#include "io/decimal.h"

#include <charconv>

const char *tw_parse_real(const char *first, const char *last, double *value) {
    const auto result = std::from_chars(first, last, *value);
    return result.ec == std::errc() ? result.ptr : first;
}

char *tw_print_real(char *text, double value) {
    return std::to_chars(text, text + TW_MAX_DECIMAL, value).ptr;
}
