#include "base/controls.h"

#include <string.h>

#include "base/util.h"

/* The length of the character that starts at `at`, which is more than `size` if it is unfinished;
 * or 0 if no valid one starts there. */
static size_t character_length(const unsigned char *at, size_t size)
{
    const unsigned char lead = at[0];
    if (lead < 0x80)
        return 1;
    if (lead < 0xC2 || lead > 0xF4)
        return 0;
    const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    /* The second byte's range rules out overlong forms, surrogates and what is past U+10FFFF. */
    const int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    const int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    for (size_t i = 1; i < dsv4_min(length, size); i++)
        if (at[i] < (i == 1 ? low : 0x80) || at[i] > (i == 1 ? high : 0xBF))
            return 0;
    return length;
}

static bool is_control(const unsigned char *character)
{
    const unsigned char lead = character[0];
    return (lead < ' ' && lead != '\n' && lead != '\t') || lead == 0x7F ||
           (lead == 0xC2 && character[1] < 0xA0);
}

/* Passes on what is held, but for an unfinished character. */
static void release(dsv4_control_filter *filter, dsv4_buffer *out)
{
    while (filter->held_size > 0) {
        const size_t length = character_length(filter->held, filter->held_size);
        if (length > filter->held_size)
            return;
        if (length == 0)
            dsv4_buffer_append_text(out, "\xEF\xBF\xBD");
        if (length == 0 || is_control(filter->held))
            filter->removed++;
        else
            dsv4_buffer_append(out, filter->held, length);
        const size_t used = dsv4_max(length, 1);
        filter->held_size -= used;
        memmove(filter->held, filter->held + used, filter->held_size);
    }
}

void dsv4_filter_controls(dsv4_control_filter *filter, const char *bytes, size_t size,
                          dsv4_buffer *out)
{
    for (size_t i = 0; i < size; i++) {
        filter->held[filter->held_size++] = (unsigned char)bytes[i];
        release(filter, out);
    }
}

char *dsv4_escape_controls(const char *text, char *out, size_t capacity)
{
    static const char HEX[] = "0123456789abcdef";
    const unsigned char *at = (const unsigned char *)text;
    size_t used = 0;
    while (*at) {
        const size_t length = character_length(at, 4); /* a NUL would end it as invalid */
        const bool is_safe = length > 0 && *at != '\n' && !is_control(at);
        const char escape[] = {'\\', *at == '\n' ? 'n' : 'x', HEX[*at >> 4], HEX[*at & 15]};
        const size_t size = is_safe ? length : *at == '\n' ? 2 : sizeof escape;
        if (used + size >= capacity)
            break;
        memcpy(out + used, is_safe ? (const char *)at : escape, size);
        used += size;
        at += is_safe ? length : 1;
    }
    out[used] = '\0';
    return out;
}
