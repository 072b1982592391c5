/* Reals to and from decimal text, whatever the locale. The C++ library's <charconv> does the
 * work, several times as fast as strtod and printf. */
#ifndef TW_IO_DECIMAL_H
#define TW_IO_DECIMAL_H

#ifdef __cplusplus
extern "C" {
#endif

enum { TW_MAX_DECIMAL = 24 }; /* -2.2250738585072014e-308 */

/* Returns the number's end, or `first` if there is none or it is outside f64's range. */
const char *tw_parse_real(const char *first, const char *last, double *value);

/* Writes the fewest digits that read back exactly, and returns their end. */
char *tw_print_real(char *text, double value);

#ifdef __cplusplus
}
#endif

#endif
