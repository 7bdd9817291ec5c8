#include "launcher/conformity.h"

#include <ctype.h>

#include "rank/sample/constrain/matcher.h"

enum { MOST_LISTED = 16, MOST_SHOWN = 60 };

typedef struct {
    dsv4_matcher matcher;
    size_t line, column, offset;
} reading;

static void describe_next(dsv4_matcher *matcher, dsv4_buffer *out)
{
    char forced[MOST_SHOWN];
    const size_t size = dsv4_matcher_forced(matcher, forced, sizeof forced);
    size_t shown = 0;
    while (shown < size && isprint((unsigned char)forced[shown]))
        shown++;
    if (shown > 0) {
        dsv4_buffer_print(out, "; here it must go on with %.*s", (int)shown, forced);
        return;
    }
    const dsv4_mark mark = dsv4_matcher_mark(matcher);
    dsv4_buffer bytes = {0};
    for (int byte = '!'; byte <= '~'; byte++) {
        if (byte != '\\' && dsv4_matcher_add_byte(matcher, (uint8_t)byte))
            dsv4_buffer_print(&bytes, " %c", byte);
        dsv4_matcher_rewind(matcher, &mark);
    }
    if (bytes.size > 0 && bytes.size / 2 <= MOST_LISTED)
        dsv4_buffer_print(out, "; here it could go on with one of%s", bytes.data);
    dsv4_buffer_free(&bytes);
}

static dsv4_status fail(reading *r, const char *what, dsv4_error *err)
{
    dsv4_buffer next = {0};
    describe_next(&r->matcher, &next);
    dsv4_error_set(err, "line %zu, column %zu (byte %zu): %s%s", r->line, r->column, r->offset,
                   what, next.data ? next.data : "");
    dsv4_buffer_free(&next);
    return DSV4_FAILED;
}

static dsv4_status read_reply(reading *r, dsv4_written_reply reply, dsv4_error *err)
{
    const int32_t end_token = dsv4_tokenizer_find(reply.tokenizer, DSV4_TOKEN_EOS);
    const int32_t think_end = dsv4_tokenizer_find(reply.tokenizer, DSV4_TOKEN_THINK_END);
    for (size_t i = 0; i < reply.tokens->count && reply.tokens->ids[i] != end_token; i++) {
        const int32_t token = reply.tokens->ids[i];
        if (!reply.in_reasoning && !reply.is_text &&
            dsv4_tokenizer_is_added(reply.tokenizer, token))
            return fail(r, "the schema allows no control token", err);
        size_t size;
        const char *bytes = dsv4_tokenizer_bytes(reply.tokenizer, token, &size);
        for (size_t k = 0; k < size; k++, r->offset++) {
            if (!reply.in_reasoning && !dsv4_matcher_add_byte(&r->matcher, (uint8_t)bytes[k]))
                return fail(r, "the schema does not allow this", err);
            r->line += bytes[k] == '\n';
            r->column = bytes[k] == '\n' ? 1 : r->column + ((bytes[k] & 0xc0) != 0x80);
        }
        reply.in_reasoning &= token != think_end;
        dsv4_matcher_settle(&r->matcher);
    }
    if (reply.in_reasoning)
        return fail(r, "the reply ends in its reasoning", err);
    return dsv4_matcher_may_end(&r->matcher) ? DSV4_OK : fail(r, "the reply ends too early", err);
}

dsv4_status dsv4_check_conformity(dsv4_grammar *grammar, dsv4_written_reply reply, dsv4_error *err)
{
    reading r = {.line = 1, .column = 1};
    dsv4_status status = dsv4_matcher_init(&r.matcher, grammar, NULL, false, err);
    if (status == DSV4_OK)
        status = read_reply(&r, reply, err);
    if (r.matcher.store.failed)
        status = DSV4_NO_MEMORY(err);
    dsv4_matcher_free(&r.matcher);
    return status;
}
