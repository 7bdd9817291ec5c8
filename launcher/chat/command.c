/* dsv4 chat: a conversation in the terminal. */
#include "base/log.h"
#include "io/http/keys.h"
#include "io/json_build.h"
#include "launcher/chat/lines.h"
#include "launcher/chat/own_server.h"
#include "launcher/chat/turn.h"
#include "launcher/commands.h"
#include "launcher/flags.h"

enum { REASONING_AUTO, REASONING_ON, REASONING_OFF };

typedef struct {
    const char *url, *key_file, *authorities, *system, *effort, *ranks;
    int reasoning;
    int64_t limit, seed; /* negative: not given */
    double temperature;  /* likewise */
    bool help;
} chat_flags;

#define FIELD(name) offsetof(chat_flags, name)

static const dsv4_option OPTIONS[] = {
    {"--url", "URL", "of a server that runs already [start one]", DSV4_OPTION_TEXT, FIELD(url)},
    {"--api-key-file", "FILE", "its key is the first there [$" DSV4_KEY_VARIABLE "]",
     DSV4_OPTION_TEXT, FIELD(key_file)},
    {"--cacert", "FILE", "a PEM certificate to trust [the system's]", DSV4_OPTION_TEXT,
     FIELD(authorities)},
    {"--ranks, -np", "N", "of the server that is started [as dsv4 run]", DSV4_OPTION_TEXT,
     FIELD(ranks)},
    {"-sys, --system-prompt", "TEXT", "the opening system message", DSV4_OPTION_TEXT,
     FIELD(system)},
    {"-rea, --reasoning", "auto|on|off", "think first [auto: as the server does]",
     DSV4_OPTION_CHOICE, FIELD(reasoning)},
    {"--reasoning-effort", "LEVEL", "low, high or max", DSV4_OPTION_TEXT, FIELD(effort)},
    {"-n, --predict, --n-predict", "N", "most tokens in a reply", DSV4_OPTION_INTEGER, FIELD(limit),
     -1, INT32_MAX},
    {"-s, --seed", "N", "[a fresh one for each reply]", DSV4_OPTION_INTEGER, FIELD(seed), 0,
     INT64_MAX},
    {"--temp, --temperature", "T", "0 always takes the likeliest token", DSV4_OPTION_REAL,
     FIELD(temperature), 0, 1000},
    {"-h, --help", NULL, "print this help", DSV4_OPTION_SWITCH, FIELD(help)},
    {NULL},
};

static const char COMMANDS[] =
    "/clear starts over, /undo forgets the last turn, /think on|off, /exit or Ctrl-D leaves.\n"
    "Ctrl-C cancels a reply. A line that ends in \\ goes on.\n";

typedef struct {
    chat_flags flags;
    dsv4_words server_flags;
    dsv4_buffer keys, typed;
    dsv4_own_server server;
    dsv4_chat_endpoint endpoint;
    dsv4_typed_lines lines;
    json_t *model, *messages;
} chat;

static void print_help(void)
{
    printf("Usage: dsv4 chat --url URL [FLAGS]\n"
           "       dsv4 chat [-m MODEL] [FLAGS] [FLAGS OF dsv4 run serve]\n\n"
           "Talks to a server, or starts one that ends with the chat.\n%s",
           COMMANDS);
    dsv4_options_print(&(dsv4_option_group){"Flags", OPTIONS}, 1, stdout);
}

static dsv4_status find_server(chat *c, dsv4_error *err)
{
    const chat_flags *flags = &c->flags;
    if (flags->ranks)
        dsv4_words_format(&c->server_flags, "--ranks=%s", flags->ranks);
    if (flags->url && c->server_flags.count > 0)
        return DSV4_REFUSE(err, "%.*s is no flag of a chat with --url; --help lists those",
                           (int)strcspn(c->server_flags.at[0], "="), c->server_flags.at[0]);
    if (flags->url) {
        DSV4_TRY(dsv4_keys_read(flags->key_file, &c->keys, err));
        c->endpoint = (dsv4_chat_endpoint){flags->url, c->keys.data, flags->authorities};
        return dsv4_chat_find_model(&c->endpoint, &c->model, err);
    }
    if (flags->key_file)
        return DSV4_REFUSE(err,
                           "--api-key-file goes with --url; a chat's own server gets a new key");
    DSV4_TRY(dsv4_own_server_start(&c->server_flags, &c->server, err));
    c->endpoint = (dsv4_chat_endpoint){c->server.url, c->server.key, flags->authorities};
    const dsv4_status status = dsv4_chat_find_model(&c->endpoint, &c->model, err);
    if (status == DSV4_FAILED)
        dsv4_log("note: if rank 0 is on another host, add --host 0.0.0.0");
    return status;
}

static json_t *make_body(const chat *c)
{
    const chat_flags *flags = &c->flags;
    json_t *body =
        json_pack("{sO, sO, sb}", "model", c->model, "messages", c->messages, "stream", true);
    if (flags->reasoning != REASONING_AUTO)
        body = dsv4_with_key(
            body, "thinking",
            json_pack("{ss}", "type", flags->reasoning == REASONING_ON ? "enabled" : "disabled"));
    if (flags->effort && flags->reasoning != REASONING_OFF)
        body = dsv4_with_key(body, "reasoning_effort", dsv4_json_of_name(flags->effort));
    if (flags->limit >= 0)
        body = dsv4_with_key(body, "max_tokens", json_integer(flags->limit));
    if (flags->seed >= 0)
        body = dsv4_with_key(body, "seed", json_integer(flags->seed));
    if (flags->temperature >= 0)
        body = dsv4_with_key(body, "temperature", json_real(flags->temperature));
    return body;
}

static dsv4_status add_message(chat *c, const char *role, const char *text, size_t size,
                               dsv4_error *err)
{
    if (json_array_append_new(c->messages,
                              json_pack("{ss, ss%}", "role", role, "content", text, size)) != 0)
        return DSV4_REFUSE(err, "the %s message is not UTF-8", role);
    return DSV4_OK;
}

/* But never the system message. */
static void forget_messages(chat *c, size_t count)
{
    for (; count > 0 && json_array_size(c->messages) > (c->flags.system ? 1u : 0u); count--)
        json_array_remove(c->messages, json_array_size(c->messages) - 1);
}

/* A turn without a whole reply is forgotten. */
static dsv4_status take_turn(chat *c, dsv4_error *err)
{
    DSV4_TRY(add_message(c, "user", c->typed.data, c->typed.size, err));
    json_t *body = make_body(c), *reply = NULL;
    const dsv4_status status =
        body ? dsv4_chat_turn(&c->endpoint, body, &reply, err) : DSV4_NO_MEMORY(err);
    json_decref(body);
    dsv4_own_server_relay(&c->server);
    if (status != DSV4_OK) {
        forget_messages(c, 1);
        return status;
    }
    return json_array_append_new(c->messages, reply) == 0 ? DSV4_OK : DSV4_NO_MEMORY(err);
}

/* A lone word after a slash is meant as a command. Anything else is a message. */
static bool obey(chat *c, const char *line)
{
    if (strcmp(line, "/clear") == 0)
        forget_messages(c, SIZE_MAX);
    else if (strcmp(line, "/undo") == 0)
        forget_messages(c, 2);
    else if (strcmp(line, "/think on") == 0)
        c->flags.reasoning = REASONING_ON;
    else if (strcmp(line, "/think off") == 0)
        c->flags.reasoning = REASONING_OFF;
    else if (line[0] == '/' && !strpbrk(line + 1, "/ \n"))
        fputs(COMMANDS, stderr);
    else
        return !line[strspn(line, " \t\n")];
    return true;
}

/* At a terminal the user can try again; a script must hear of a failure. */
static dsv4_status converse(chat *c, dsv4_error *err)
{
    DSV4_TRY(dsv4_typed_lines_open(&c->lines, err));
    if (c->lines.editor)
        fputs(COMMANDS, stderr);
    while (dsv4_typed_lines_read(&c->lines, &c->typed) &&
           !dsv4_listed("/exit /quit", c->typed.data, c->typed.size)) {
        if (memchr(c->typed.data, '\0', c->typed.size))
            return DSV4_REFUSE(err, "the input has a NUL byte, so it is binary or UTF-16; give "
                                    "it as UTF-8");
        const dsv4_status status = obey(c, c->typed.data) ? DSV4_OK : take_turn(c, err);
        if (status != DSV4_OK && (!c->lines.editor || ferror(stdout)))
            return status;
        if (status != DSV4_OK)
            dsv4_log("%s%s; the turn is forgotten",
                     status == DSV4_STOPPED ? "" : "error: ", err->message);
    }
    return c->typed.failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}

static dsv4_status run(chat *c, int count, char *const *args, dsv4_error *err)
{
    DSV4_TRY(dsv4_take_own_flags((dsv4_option_group){NULL, OPTIONS, &c->flags}, count, args,
                                 &c->server_flags, err));
    if (c->flags.help) {
        print_help();
        return DSV4_OK;
    }
    if (c->flags.system)
        DSV4_TRY(add_message(c, "system", c->flags.system, strlen(c->flags.system), err));
    DSV4_TRY(find_server(c, err));
    return converse(c, err);
}

dsv4_status dsv4_chat_command(int count, char *const *args, dsv4_error *err)
{
    chat c = {{.limit = -1, .seed = -1, .temperature = -1}, .messages = json_array()};
    dsv4_status status = run(&c, count, args, err);
    dsv4_typed_lines_close(&c.lines);
    if (dsv4_own_server_stop(&c.server) != 0 && status == DSV4_OK)
        status = DSV4_FAIL(err, "the server has failed");
    json_decref(c.model);
    json_decref(c.messages);
    dsv4_buffer_free(&c.keys);
    dsv4_buffer_free(&c.typed);
    dsv4_words_free(&c.server_flags);
    return status;
}
