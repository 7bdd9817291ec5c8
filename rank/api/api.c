#include "rank/api/api.h"

#include <stdlib.h>
#include <string.h>

#include "io/text/python_json.h"
#include "rank/api/anthropic/messages.h"
#include "rank/api/openai/chat.h"
#include "rank/api/openai/completions.h"
#include "rank/api/responses/responses.h"
#include "rank/api/vllm/tokenizer.h"

enum { PIECE_BYTES = 256 << 10 };

static const dsv4_api *const APIS[] = {
    &dsv4_chat_api,         &dsv4_completions_api, &dsv4_responses_api, &dsv4_messages_api,
    &dsv4_count_tokens_api, &dsv4_tokenize_api,    &dsv4_detokenize_api};

const dsv4_api *dsv4_api_of_route(const char *path, size_t size)
{
    const size_t version = strncmp(path, "/v1/", 4) == 0 ? 3 : 0;
    for (size_t i = 0; i < DSV4_COUNT(APIS); i++)
        if (size == version + strlen(APIS[i]->route) &&
            memcmp(path + version, APIS[i]->route, size - version) == 0)
            return APIS[i];
    return NULL;
}

dsv4_status dsv4_api_translate(const dsv4_api *api, json_t **body, dsv4_request *out,
                               dsv4_error *err)
{
    if (!api->translate)
        return DSV4_OK;
    const dsv4_translation context = {out->config->chat->dialect, out->config->responses,
                                      out->caller};
    json_t *chat = NULL;
    const dsv4_status status = api->translate(*body, context, &chat, &out->notes, err);
    json_decref(*body);
    *body = chat;
    return status;
}

dsv4_status dsv4_api_read(const dsv4_api *api, const dsv4_api_config *config, json_t *body,
                          size_t earlier, dsv4_request *out, dsv4_error *err)
{
    out->config = config;
    dsv4_sampling_flags flags;
    DSV4_TRY(api->read(body, out, &flags, err));
    return api->is_query ? DSV4_OK : dsv4_request_admit(out, &flags, earlier, err);
}

static void write_event(void *context, const dsv4_event *event)
{
    dsv4_response *response = context;
    response->api->write_event(response, event);
    response->is_finished = event->kind == DSV4_EVENT_USAGE;
}

dsv4_status dsv4_response_stream(dsv4_response *response, const dsv4_output *outputs, size_t count,
                                 size_t *taken, dsv4_error *err)
{
    if (!response->characters) {
        response->events = (dsv4_event_stream){response->request, write_event, response};
        response->characters = calloc(response->request->choice_count, sizeof(size_t));
    }
    while (response->characters && *taken < count && response->piece.size < PIECE_BYTES)
        DSV4_TRY(dsv4_events_add(&response->events, &outputs[(*taken)++], err));
    return response->characters && !response->piece.failed ? DSV4_OK : DSV4_NO_MEMORY(err);
}

dsv4_status dsv4_response_write(dsv4_response *response, dsv4_error *err)
{
    const dsv4_buffer *piece = &response->piece;
    const size_t end = piece->size + PIECE_BYTES;
    while (!response->is_finished && piece->size < end && !piece->failed)
        DSV4_TRY(response->api->write_whole(response, err));
    return piece->failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

void dsv4_response_free(dsv4_response *response)
{
    dsv4_events_free(&response->events);
    dsv4_items_free(&response->item_stream);
    json_decref(response->items);
    free(response->characters);
    dsv4_parsed_reply_free(&response->at.reply);
    dsv4_buffer_free(&response->piece);
}

dsv4_status dsv4_response_body(const dsv4_api *api, const dsv4_request *request, const char *id,
                               json_t **out, dsv4_error *err)
{
    *out = NULL;
    dsv4_response response = {api, request, id};
    dsv4_status status = DSV4_OK;
    while (status == DSV4_OK && !response.is_finished)
        status = dsv4_response_write(&response, err);
    if (status == DSV4_OK)
        status =
            dsv4_json_parse(response.piece.data, response.piece.size, out, &(bool){false}, err);
    dsv4_response_free(&response);
    return status;
}
