#include "io/text/block_reader.h"

#include "base/util.h"

/* A call's opener has one attribute, a parameter's two, and the other tags none. */
static void end_tag(dsv4_block_reader *r, dsv4_span text, size_t end, dsv4_tool_calls *calls)
{
    const dsv4_span name = {text.at + r->quotes[0] + 1, r->quotes[1] - r->quotes[0] - 1};
    r->place = DSV4_BLOCK_GAP;
    if (r->quote_count == 2) {
        dsv4_tool_calls_begin(calls, name);
    } else if (r->quote_count == 4) {
        const bool is_string = text.at[r->quotes[2] + 1] == 't';
        dsv4_tool_calls_begin_value(calls, name, is_string ? DSV4_VALUE_STRING : DSV4_VALUE_JSON);
        r->place = DSV4_BLOCK_VALUE;
        r->released = end;
    } else if (r->is_closer && !r->ends_value) {
        r->place = calls->is_open ? DSV4_BLOCK_GAP : DSV4_BLOCK_END;
        dsv4_tool_calls_end(calls);
    }
}

void dsv4_block_reader_add(dsv4_block_reader *r, dsv4_span text, size_t first,
                           dsv4_tool_calls *calls)
{
    for (size_t i = first; i < text.size && r->place == DSV4_BLOCK_TAG; i++)
        if (text.at[i] == '"' && r->quote_count < DSV4_COUNT(r->quotes))
            r->quotes[r->quote_count++] = i;
        else if (text.at[i] == '>' && r->quote_count % 2 == 0)
            end_tag(r, text, i + 1, calls);
    if (r->place != DSV4_BLOCK_VALUE)
        return;
    const char *last = text.at + text.size - 1;
    const size_t held = *last == '<' ? 1 : *last == '/' && last[-1] == '<' ? 2 : 0;
    dsv4_tool_calls_extend_value(
        calls, (dsv4_span){text.at + r->released, text.size - held - r->released});
    r->released = text.size - held;
}

void dsv4_block_reader_add_markup(dsv4_block_reader *r, dsv4_span text, dsv4_tool_calls *calls)
{
    const bool ends_value = r->place == DSV4_BLOCK_VALUE;
    if (ends_value)
        dsv4_tool_calls_end_value(calls);
    *r = (dsv4_block_reader){DSV4_BLOCK_TAG, text.at[text.size - 1] == '/', ends_value};
}
