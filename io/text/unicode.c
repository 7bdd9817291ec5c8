#include "io/text/unicode.h"

#include "base/util.h"
#include "io/text/unicode_table.inc"

dsv4_char dsv4_utf8_decode(const char *text, size_t size)
{
    const unsigned char *bytes = (const unsigned char *)text;
    const int32_t lead = bytes[0];
    if (lead < 0x80)
        return (dsv4_char){lead, 1};
    if (lead < 0xc2 || lead > 0xf4)
        return (dsv4_char){DSV4_UTF8_INVALID, 1};

    /* The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF. */
    int32_t least = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    int32_t most = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    const uint32_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    int32_t code = lead & (0x7f >> length);
    for (uint32_t i = 1; i < length; i++) {
        if (i == size)
            return (dsv4_char){DSV4_UTF8_UNFINISHED, i};
        if (bytes[i] < least || bytes[i] > most)
            return (dsv4_char){DSV4_UTF8_INVALID, i};
        code = code << 6 | (bytes[i] & 0x3f);
        least = 0x80;
        most = 0xbf;
    }
    return (dsv4_char){code, length};
}

size_t dsv4_utf8_encode(uint32_t code, char *out)
{
    const size_t size = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t i = size - 1; i > 0; i--, code >>= 6)
        out[i] = (char)(0x80 | (code & 0x3f));
    out[0] = (char)(size == 1 ? code : (0xf00u >> size & 0xff) | code);
    return size;
}

dsv4_status dsv4_utf8_check(const char *text, size_t size, dsv4_error *err)
{
    for (size_t at = 0, line = 1; at < size;) {
        const dsv4_char c = dsv4_utf8_decode(text + at, size - at);
        if (c.code < 0)
            return DSV4_REFUSE(
                err, "line %zu is not valid UTF-8 (byte 0x%02x at offset %zu); convert the text",
                line, (unsigned char)text[at], at);
        line += c.code == '\n';
        at += c.size;
    }
    return DSV4_OK;
}

/* The last one that starts at or before `code`. */
static size_t run_of(int32_t code)
{
    size_t run = 0;
    for (size_t count = DSV4_COUNT(RUNS); count > 1; count -= count / 2)
        if (RUNS[run + count / 2] >> 4 <= (uint32_t)code)
            run += count / 2;
    return run;
}

dsv4_char_class dsv4_classify(int32_t code)
{
    if ((uint32_t)code < DSV4_COUNT(ASCII))
        return (dsv4_char_class)ASCII[code];
    return (dsv4_char_class)(RUNS[run_of(code)] & 0xf);
}

int32_t dsv4_end_of_class(int32_t code)
{
    if ((uint32_t)code < DSV4_COUNT(ASCII))
        return code + 1;
    const size_t next = run_of(code) + 1;
    return next < DSV4_COUNT(RUNS) ? (int32_t)(RUNS[next] >> 4) : 0x110000;
}
