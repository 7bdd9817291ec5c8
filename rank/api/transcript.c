#include "rank/api/transcript.h"

#include "io/file.h"

/* Several times the average, so that the text need not grow while tokens come. */
enum { AMPLE_BYTES_PER_TOKEN = 16 };

dsv4_transcript dsv4_transcript_start(const dsv4_tokenizer *tokenizer, bool in_reasoning,
                                      bool printing, const json_t *stop_strings, size_t limit)
{
    dsv4_transcript transcript = {
        .stop.strings = stop_strings,
        .stream.tokenizer = tokenizer,
        .printing = printing,
        .in_reasoning = in_reasoning,
        .think_end = tokenizer ? dsv4_tokenizer_find(tokenizer, "</think>") : -1,
    };
    dsv4_buffer_reserve(&transcript.reasoning, limit * AMPLE_BYTES_PER_TOKEN);
    dsv4_buffer_reserve(&transcript.answer, limit * AMPLE_BYTES_PER_TOKEN);
    return transcript;
}

void dsv4_transcript_lead_in(dsv4_transcript *transcript, const dsv4_prompt *prompt)
{
    if (prompt->lead_in.size > 0)
        dsv4_buffer_append(&transcript->answer, prompt->lead_in.data, prompt->lead_in.size);
    transcript->lead_in = transcript->answer.size;
}

static void print(const dsv4_transcript *transcript, const char *text)
{
    if (transcript->printing)
        fputs(text, stdout);
}

/* Adds a token's text to the current part, or with -1 what the detokenizer still holds. */
static void extend(dsv4_transcript *transcript, int32_t token)
{
    dsv4_buffer *part = transcript->in_reasoning ? &transcript->reasoning : &transcript->answer;
    if (token >= 0)
        dsv4_detokenizer_push(&transcript->stream, token, part);
    else
        dsv4_detokenizer_finish(&transcript->stream, part);

    size_t printable = part->size;
    if (!transcript->in_reasoning && !part->failed) {
        if (transcript->tokens < transcript->min_tokens)
            transcript->lead_in = part->size;
        const size_t lead_in = transcript->lead_in;
        dsv4_stop_scan_advance(&transcript->stop, part->data + lead_in, part->size - lead_in);
        const size_t safe = lead_in + transcript->stop.safe;
        if (transcript->stop.found) {
            part->size = safe;
            part->data[safe] = '\0';
        }
        /* What may yet become a stop string is held back until the end. */
        printable = token >= 0 ? safe : part->size;
    }
    if (transcript->printing && printable > transcript->printed)
        fwrite(part->data + transcript->printed, 1, printable - transcript->printed, stdout);
    transcript->printed = printable;
}

static dsv4_status settle(const dsv4_transcript *transcript, dsv4_error *err)
{
    if (transcript->reasoning.failed || transcript->answer.failed)
        return DSV4_NO_MEMORY(err);
    return transcript->printing ? dsv4_flush_results(err) : DSV4_OK;
}

dsv4_status dsv4_transcript_add(dsv4_transcript *transcript, int32_t token, bool is_end_token,
                                dsv4_error *err)
{
    const bool first = transcript->tokens++ == 0;
    if (first && transcript->in_reasoning)
        print(transcript, "<think>");

    if (!transcript->stream.tokenizer) {
        char id[16];
        snprintf(id, sizeof id, "%s%d", first ? "" : " ", token);
        print(transcript, id);
    } else if (transcript->in_reasoning && token == transcript->think_end) {
        extend(transcript, -1);
        transcript->in_reasoning = false;
        transcript->printed = 0;
        print(transcript, "</think>\n");
    } else if (!is_end_token) {
        extend(transcript, token);
    }
    return settle(transcript, err);
}

dsv4_status dsv4_transcript_finish(dsv4_transcript *transcript, dsv4_error *err)
{
    if (transcript->stream.tokenizer)
        extend(transcript, -1);
    print(transcript, "\n");
    return settle(transcript, err);
}

void dsv4_transcript_free(dsv4_transcript *transcript)
{
    dsv4_buffer_free(&transcript->reasoning);
    dsv4_buffer_free(&transcript->answer);
}
