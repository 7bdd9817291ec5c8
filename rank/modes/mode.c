#include "rank/modes/mode.h"

#include "base/util.h"
#include "io/file.h"

void dsv4_add_flags(dsv4_flag_groups *groups, const char *title, const dsv4_option *options,
                    void *target)
{
    if (groups->count == DSV4_COUNT(groups->at))
        abort(); /* no input can cause it */
    groups->at[groups->count++] = (dsv4_option_group){title, options, target};
}

/* jansson escapes C0 but not DEL and C1, which a terminal would have to be spared. It never cuts a
 * character between calls. */
static int print_escaped(const char *text, size_t size, void *context)
{
    (void)context;
    const unsigned char *at = (const unsigned char *)text, *end = at + size;
    for (; at < end; at++) {
        const bool is_c1 = at[0] == 0xC2 && at + 1 < end && at[1] < 0xA0;
        at += is_c1;
        if (is_c1 || *at == 0x7F)
            printf("\\u%04X", *at);
        else
            putchar(*at);
    }
    return 0;
}

dsv4_status dsv4_print_json(json_t *object, dsv4_error *err)
{
    if (!object)
        return DSV4_NO_MEMORY(err);
    json_dump_callback(object, print_escaped, NULL, 0);
    json_decref(object);
    putchar('\n');
    return dsv4_flush_results(err);
}
