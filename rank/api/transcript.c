#include "rank/api/transcript.h"

dsv4_transcript dsv4_transcript_start(const dsv4_tokenizer *tokenizer, bool in_reasoning,
                                      const json_t *stop_strings)
{
    dsv4_transcript transcript = {
        .stop.strings = stop_strings,
        .stream.tokenizer = tokenizer,
        .in_reasoning = in_reasoning,
        .think_end = tokenizer ? dsv4_tokenizer_find(tokenizer, "</think>") : -1,
    };
    dsv4_buffer_reserve(&transcript.reasoning, 0);
    dsv4_buffer_reserve(&transcript.answer, 0);
    return transcript;
}

void dsv4_transcript_lead_in(dsv4_transcript *transcript, const dsv4_prompt *prompt)
{
    if (prompt->lead_in.size > 0)
        dsv4_buffer_append(&transcript->answer, prompt->lead_in.data, prompt->lead_in.size);
    transcript->lead_in = transcript->answer.size;
}

/* Adds a token's text to the current part, or with -1 what the detokenizer still holds. */
static void extend(dsv4_transcript *transcript, int32_t token)
{
    dsv4_buffer *part = transcript->in_reasoning ? &transcript->reasoning : &transcript->answer;
    if (token >= 0)
        dsv4_detokenizer_push(&transcript->stream, token, part);
    else
        dsv4_detokenizer_finish(&transcript->stream, part);
    if (transcript->in_reasoning || part->failed)
        return;

    if (transcript->tokens < transcript->min_tokens)
        transcript->lead_in = part->size;
    const size_t lead_in = transcript->lead_in;
    dsv4_stop_scan_advance(&transcript->stop, part->data + lead_in, part->size - lead_in);
    const size_t safe = lead_in + transcript->stop.safe;
    if (transcript->stop.found) {
        part->size = safe;
        part->data[safe] = '\0';
    }
    transcript->settled = token >= 0 ? safe : part->size;
}

static dsv4_status check_memory(const dsv4_transcript *transcript, dsv4_error *err)
{
    return transcript->reasoning.failed || transcript->answer.failed ? DSV4_NO_MEMORY(err)
                                                                     : DSV4_OK;
}

dsv4_status dsv4_transcript_add(dsv4_transcript *transcript, int32_t token, bool is_end_token,
                                dsv4_error *err)
{
    transcript->tokens++;
    if (!transcript->stream.tokenizer)
        return DSV4_OK;
    if (transcript->in_reasoning && token == transcript->think_end) {
        extend(transcript, -1);
        transcript->in_reasoning = false;
    } else if (!is_end_token) {
        extend(transcript, token);
    }
    return check_memory(transcript, err);
}

dsv4_status dsv4_transcript_finish(dsv4_transcript *transcript, dsv4_error *err)
{
    if (transcript->stream.tokenizer)
        extend(transcript, -1);
    return check_memory(transcript, err);
}

void dsv4_transcript_free(dsv4_transcript *transcript)
{
    dsv4_buffer_free(&transcript->reasoning);
    dsv4_buffer_free(&transcript->answer);
}
