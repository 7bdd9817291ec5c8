/* UTF-8, and the character classes that the tokenizer splits by. The classes are Unicode 16's and
 * come from our own table, so that token ids do not depend on the host's libraries. */
#ifndef DSV4_IO_TEXT_UNICODE_H
#define DSV4_IO_TEXT_UNICODE_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum {
    DSV4_UTF8_INVALID = -1,
    DSV4_UTF8_UNFINISHED = -2, /* valid so far, but the text ends */
};

typedef struct {
    int32_t code;  /* a code point, or one of the two above */
    uint32_t size; /* at least 1; if invalid, the bytes that one U+FFFD stands for */
} dsv4_char;

/* Decodes the first character of `size` > 0 bytes. */
dsv4_char dsv4_utf8_decode(const char *text, size_t size);

/* Writes up to 4 bytes for a code point, and returns how many. */
size_t dsv4_utf8_encode(uint32_t code, char *out);

/* Refuses anything but valid UTF-8, naming the line and offset of the first bad byte. */
dsv4_status dsv4_utf8_check(const char *text, size_t size, dsv4_error *err);

/* unicode_table.inc holds these values. */
typedef enum {
    DSV4_CHAR_OTHER = 0,
    DSV4_CHAR_LETTER = 1, /* category L */
    DSV4_CHAR_MARK = 2,   /* M */
    DSV4_CHAR_NUMBER = 3, /* N */
    DSV4_CHAR_SIGN = 4,   /* P or S */
    DSV4_CHAR_SPACE = 5,  /* the White_Space property */
} dsv4_char_class;

dsv4_char_class dsv4_classify(int32_t code);

/* The next code point that may have another class; 0x110000 after the last. */
int32_t dsv4_end_of_class(int32_t code);

#endif
