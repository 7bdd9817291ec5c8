#include "rank/modes/generate/printer.h"

#include <stdio.h>

#include "io/file.h"
#include "io/json_build.h"
#include "rank/api/openai/logprobs_json.h"
#include "rank/modes/mode.h"

static void print_from(const dsv4_buffer *text, size_t *printed, size_t end)
{
    fwrite(text->data + *printed, 1, end - *printed, stdout);
    *printed = end;
}

static void print_new(dsv4_printer *p, bool was_reasoning)
{
    const dsv4_transcript *transcript = &p->transcript;
    print_from(&transcript->reasoning, &p->reasoning, transcript->reasoning.size);
    if (was_reasoning && !transcript->in_reasoning)
        fputs("</think>\n", stdout);
    print_from(&transcript->answer, &p->answer, transcript->settled);
}

dsv4_status dsv4_printer_add(dsv4_printer *p, const dsv4_output *token, dsv4_error *err)
{
    const bool is_first = p->transcript.tokens == 0, was_reasoning = p->transcript.in_reasoning;
    DSV4_TRY(dsv4_transcript_add(&p->transcript, token->token, token->is_end_token, err));
    if (!p->streams)
        return DSV4_OK;
    if (is_first && was_reasoning)
        fputs("<think>", stdout);
    if (!p->transcript.stream.tokenizer)
        printf("%s%d", is_first ? "" : " ", token->token);
    print_new(p, was_reasoning);
    return dsv4_flush_results(err);
}

dsv4_status dsv4_printer_finish(dsv4_printer *p, dsv4_error *err)
{
    DSV4_TRY(dsv4_transcript_finish(&p->transcript, err));
    if (!p->streams)
        return DSV4_OK;
    print_new(p, false);
    putchar('\n');
    return dsv4_flush_results(err);
}

static json_t *describe_logprobs(const dsv4_choice *choice)
{
    json_t *all = json_array();
    for (size_t i = 0; i < choice->record.count; i++) {
        const dsv4_logprobs row = dsv4_record_logprobs(&choice->record, i);
        all = dsv4_with_item(all, dsv4_chat_logprob(&row, choice->request->config->tokenizer));
    }
    return all;
}

dsv4_status dsv4_printer_json(const dsv4_printer *p, const char *arithmetic, json_t *job,
                              dsv4_error *err)
{
    static const char *const REASONS[] = {[DSV4_FINISH_END_TOKEN] = "stop",
                                          [DSV4_FINISH_LENGTH] = "length",
                                          [DSV4_FINISH_STOP_STRING] = "stop",
                                          [DSV4_FINISH_CANCELLED] = "cancelled"};
    const dsv4_choice *choice = p->choice;
    const dsv4_reply_record *record = &choice->record;
    const dsv4_buffer *answer = &p->transcript.answer, *reasoning = &p->transcript.reasoning;
    const bool ran_out =
        choice->finish == DSV4_FINISH_LENGTH && record->count > 0 && p->transcript.in_reasoning;
    json_t *object = json_pack("{sI, so, so, so, sI, ss, ss, so*}", "prompt_tokens",
                               (json_int_t)choice->prompt->tokens.count, "tokens",
                               dsv4_json_of_ids(record->tokens, record->count), "text",
                               dsv4_json_of_text(answer->data, answer->size), "reasoning",
                               dsv4_json_of_text(reasoning->data, reasoning->size), "seed",
                               (json_int_t)choice->seed, "finish_reason", REASONS[choice->finish],
                               "arithmetic", arithmetic, "reasoning_truncated",
                               ran_out || choice->reasoning_was_cut ? json_true() : NULL);
    object = dsv4_with_keys(object, job);
    if (choice->request->shows_logprobs)
        object = dsv4_with_key(object, "logprobs", describe_logprobs(choice));
    return dsv4_print_json(object, err);
}
