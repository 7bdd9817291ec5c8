#include "launcher/run/hosts.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "io/file.h"
#include "launcher/words.h"

dsv4_host *dsv4_hosts_find(dsv4_hosts *hosts, const char *name)
{
    for (size_t i = 0; i < hosts->count; i++)
        if (strcmp(hosts->at[i].name, name) == 0)
            return &hosts->at[i];
    return NULL;
}

static dsv4_status read_slots(const char *text, size_t *slots, dsv4_error *err)
{
    char *end;
    const long count = strtol(text, &end, 10);
    if (*end || count < 1 || count > DSV4_MOST_RANKS)
        return DSV4_REFUSE(err, "a host takes 1 to %d ranks, not '%s'", DSV4_MOST_RANKS, text);
    *slots = (size_t)count;
    return DSV4_OK;
}

/* `entry` is NAME or NAME:SLOTS, and is changed. */
static dsv4_status add_host(dsv4_hosts *hosts, char *entry, size_t slots, size_t max_slots,
                            dsv4_error *err)
{
    static const char ALLOWED[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._@";
    const char *name = strsep(&entry, ":");
    if (entry)
        DSV4_TRY(read_slots(entry, &slots, err));
    if (!name[0] || name[0] == '-' || name[strspn(name, ALLOWED)] ||
        strlen(name) >= sizeof hosts->at->name)
        return DSV4_REFUSE(err, "'%s' is not a host's name%s", name,
                           strchr(name, '[') ? "; write out each name of a range" : "");
    dsv4_host *host = dsv4_hosts_find(hosts, name);
    if (host) {
        host->slots = dsv4_max(host->slots, 1) + dsv4_max(slots, 1);
    } else if (hosts->count == DSV4_MOST_HOSTS) {
        return DSV4_REFUSE(err, "a job can have at most %d hosts", DSV4_MOST_HOSTS);
    } else {
        host = &hosts->at[hosts->count++];
        *host = (dsv4_host){.slots = slots ? slots : max_slots};
        snprintf(host->name, sizeof host->name, "%s", name);
    }
    if (max_slots)
        host->max_slots = max_slots;
    if (host->max_slots && host->max_slots < host->slots)
        return DSV4_REFUSE(err, "%s has %zu slots, but its max_slots is %zu", name, host->slots,
                           host->max_slots);
    return DSV4_OK;
}

dsv4_status dsv4_hosts_add_list(dsv4_hosts *hosts, const char *list, dsv4_error *err)
{
    char *copy = strdup(list), *rest = copy;
    dsv4_status status = copy ? DSV4_OK : DSV4_NO_MEMORY(err);
    while (status == DSV4_OK && rest)
        status = add_host(hosts, strsep(&rest, ","), 0, 0, err);
    free(copy);
    return status;
}

static dsv4_status add_line(dsv4_hosts *hosts, char *line, dsv4_error *err)
{
    static const char BLANKS[] = " \t\r";
    line[strcspn(line, "#")] = '\0';
    char *rest, *entry = strtok_r(line, BLANKS, &rest);
    if (!entry)
        return DSV4_OK;
    size_t slots = 0, max_slots = 0;
    for (const char *word; (word = strtok_r(NULL, BLANKS, &rest));) {
        const char *equals = strchr(word, '=');
        const bool is_limit = dsv4_is_flag("max_slots max-slots slots_max slots-max", word);
        if (!equals || !(is_limit || dsv4_is_flag("slots", word)))
            return DSV4_REFUSE(
                err, "expected slots=N or max_slots=N after the host's name, not '%s'", word);
        DSV4_TRY(read_slots(equals + 1, is_limit ? &max_slots : &slots, err));
    }
    return add_host(hosts, entry, slots, max_slots, err);
}

dsv4_status dsv4_hosts_add_file(dsv4_hosts *hosts, const char *path, dsv4_error *err)
{
    dsv4_buffer text = {0};
    dsv4_status status = dsv4_read_text(path, &text, err);
    char *rest = text.data;
    const char *line_end = status == DSV4_OK && strchr(rest, '\n') ? "\n" : "\r";
    for (size_t line = 1; status == DSV4_OK && rest; line++)
        if ((status = add_line(hosts, strsep(&rest, line_end), err)) != DSV4_OK)
            dsv4_error_prefix(err, "%s, line %zu", path, line);
    dsv4_buffer_free(&text);
    if (status == DSV4_OK && hosts->count == 0)
        return DSV4_REFUSE(err, "%s names no host", path);
    return status;
}

static size_t room_of(const dsv4_host *host)
{
    return host->slots ? host->slots : host->gpus ? host->gpus : dsv4_max(host->numa_nodes, 1);
}

size_t dsv4_hosts_room(const dsv4_hosts *hosts)
{
    size_t room = 0;
    for (size_t i = 0; i < hosts->count; i++)
        room += room_of(&hosts->at[i]);
    return room;
}

static size_t limit_of(const dsv4_host *host)
{
    return host->max_slots ? host->max_slots : UINT32_MAX;
}

size_t dsv4_hosts_limit(const dsv4_hosts *hosts)
{
    size_t limit = 0;
    for (size_t i = 0; i < hosts->count; i++)
        limit += limit_of(&hosts->at[i]);
    return limit;
}

void dsv4_hosts_deal(dsv4_hosts *hosts, size_t ranks)
{
    for (; ranks > 0; ranks--) {
        dsv4_host *emptiest = NULL;
        for (dsv4_host *host = hosts->at; host < hosts->at + hosts->count; host++)
            if (host->ranks < limit_of(host) &&
                (!emptiest || host->ranks * room_of(emptiest) < emptiest->ranks * room_of(host)))
                emptiest = host;
        if (emptiest)
            emptiest->ranks++;
    }
    while (hosts->count > 0 && hosts->at[hosts->count - 1].ranks == 0)
        hosts->count--;
}

size_t dsv4_hosts_ranks(const dsv4_hosts *hosts)
{
    size_t ranks = 0;
    for (size_t i = 0; i < hosts->count; i++)
        ranks += hosts->at[i].ranks;
    return ranks;
}
