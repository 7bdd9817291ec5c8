#include "rank/sample/constrain/compile/compiler.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "io/text/keyed_hash.h"

enum { ALIGNMENT = 16, BYTES_FOR_A_UNIT = 4, LOOKUP_WORK = 8 };

/* AddressSanitizer sees the ends only of what comes straight from the arena. */
#ifdef __SANITIZE_ADDRESS__
enum { CHUNK_BYTES = 0 };
#else
enum { CHUNK_BYTES = 64 << 10 };
#endif

dsv4_status dsv4_compiler_run(dsv4_compiler *c, void (*run)(dsv4_compiler *, void *), void *context,
                              dsv4_error *err)
{
    c->err = err;
    c->hash_key = dsv4_hash_key();
    if (setjmp(c->exit) == 0)
        run(c, context);
    dsv4_arena_free(&c->arena);
    return c->status;
}

bool dsv4_compiler_attempt(dsv4_compiler *c, void (*run)(dsv4_compiler *, void *), void *context)
{
    const size_t reserved = c->work_left - c->work_left / 4;
    jmp_buf outer;
    memcpy(outer, c->exit, sizeof outer);
    c->work_left -= reserved;
    if (setjmp(c->exit) == 0)
        run(c, context);
    c->work_left += reserved;
    memcpy(c->exit, outer, sizeof outer);
    if (c->status != DSV4_OK && c->status != DSV4_BAD_INPUT)
        longjmp(c->exit, 1);
    const bool has_finished = c->status == DSV4_OK;
    c->status = DSV4_OK;
    return has_finished;
}

/* ---- refusals ---- */

void dsv4_compiler_refuse(dsv4_compiler *c, const char *format, ...)
{
    char message[sizeof c->err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    c->status = DSV4_REFUSE(c->err, "%s", message);
    longjmp(c->exit, 1);
}

void dsv4_compiler_lacks_memory(dsv4_compiler *c)
{
    c->status = DSV4_NO_MEMORY(c->err);
    longjmp(c->exit, 1);
}

enum { LONGEST_POINTER = 400 };

/* Appends to the `size` bytes of `path`, as far as they fit. */
static bool find_path(json_t *within, const json_t *wanted, char *path, size_t size)
{
    if (within == wanted) {
        path[size] = '\0';
        return true;
    }
    for (size_t i = 0; i < json_array_size(within); i++) {
        const int added = snprintf(path + size, LONGEST_POINTER + 1 - size, "/%zu", i);
        if (find_path(json_array_get(within, i), wanted, path,
                      dsv4_min(size + (size_t)added, LONGEST_POINTER)))
            return true;
    }
    for (void *at = json_object_iter(within); at; at = json_object_iter_next(within, at)) {
        size_t end = size;
        if (end < LONGEST_POINTER)
            path[end++] = '/';
        for (const char *key = json_object_iter_key(at); *key && end + 1 < LONGEST_POINTER; key++) {
            const bool is_escaped = *key == '~' || *key == '/';
            if (is_escaped)
                path[end++] = '~';
            path[end++] = (char)(!is_escaped ? *key : *key == '~' ? '0' : '1');
        }
        if (find_path(json_object_iter_value(at), wanted, path, end))
            return true;
    }
    return false;
}

static void write_pointer(const dsv4_compiler *c, const json_t *schema, char *path)
{
    path[0] = '#';
    if (!find_path((json_t *)c->root, schema, path, 1))
        path[1] = '\0';
}

const char *dsv4_pointer_to(dsv4_compiler *c, const json_t *schema)
{
    char *path = dsv4_take(c, LONGEST_POINTER + 1, 1);
    write_pointer(c, schema, path);
    return path;
}

static _Noreturn void refuse_keyword(dsv4_compiler *c, dsv4_place place, const char *reason)
{
    if (!place.schema)
        dsv4_compiler_refuse(c, "%s", reason);
    char path[LONGEST_POINTER + 1];
    write_pointer(c, place.schema, path);
    dsv4_compiler_refuse(c, "cannot enforce \"%s\" at %s: %s", place.keyword, path, reason);
}

void dsv4_too_complex(dsv4_compiler *c, const char *what)
{
    char reason[200];
    snprintf(reason, sizeof reason, "it is too complex, and passes the limit on %s", what);
    refuse_keyword(c, c->busy_with, reason);
}

void dsv4_cannot_enforce(dsv4_compiler *c, dsv4_place place, const char *format, ...)
{
    if (c->is_lenient)
        return;
    char reason[600];
    va_list args;
    va_start(args, format);
    vsnprintf(reason, sizeof reason, format, args);
    va_end(args);
    refuse_keyword(c, place, reason);
}

/* ---- memory ---- */

void *dsv4_take(dsv4_compiler *c, size_t count, size_t item_bytes)
{
    const size_t bytes = count * item_bytes, padded = dsv4_round_up(bytes + 1, ALIGNMENT);
    dsv4_spend(c, padded / BYTES_FOR_A_UNIT);
    const bool is_large = padded > CHUNK_BYTES / 4;
    if (!is_large && padded > c->spare_bytes) {
        c->spare = dsv4_arena_take(&c->arena, CHUNK_BYTES, 1);
        c->spare_bytes = CHUNK_BYTES;
    }
    void *memory = is_large ? dsv4_arena_take(&c->arena, bytes, 1) : c->spare;
    if (!memory)
        dsv4_compiler_lacks_memory(c);
    if (!is_large) {
        c->spare += padded;
        c->spare_bytes -= padded;
    }
    return memory;
}

void *dsv4_take_copy(dsv4_compiler *c, const void *bytes, size_t size)
{
    void *copy = dsv4_take(c, size + 1, 1);
    return size > 0 ? memcpy(copy, bytes, size) : copy;
}

char *dsv4_take_text(dsv4_compiler *c, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    va_end(args);
    char *text = dsv4_take(c, size, 1);
    va_start(args, format);
    vsnprintf(text, size, format, args);
    va_end(args);
    return text;
}

void *dsv4_grow(dsv4_compiler *c, const void *items, size_t *capacity, size_t item_bytes)
{
    const size_t count = *capacity;
    *capacity = dsv4_max(2 * count, dsv4_max(1, 64 / item_bytes));
    void *grown = dsv4_take(c, *capacity, item_bytes);
    return count > 0 ? memcpy(grown, items, count * item_bytes) : grown;
}

void dsv4_sort(dsv4_compiler *c, void *items, size_t count, size_t item_bytes,
               int (*compare)(const void *, const void *))
{
    if (count < 2)
        return;
    dsv4_spend(c, 2 * count * (size_t)(64 - __builtin_clzll(count)));
    qsort(items, count, item_bytes, compare);
}

int dsv4_compare_u32(const void *left, const void *right)
{
    const uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

/* ---- maps ---- */

typedef struct {
    void *value;
    size_t index, size;
    char key[];
} record;

struct dsv4_map_entry {
    uint64_t hash;
    record *record; /* NULL in a free entry */
};

static struct dsv4_map_entry *find_entry(const dsv4_map *map, uint64_t hash, const void *key,
                                         size_t size)
{
    for (uint64_t i = hash;; i++) {
        struct dsv4_map_entry *entry = &map->entries[i & (map->capacity - 1)];
        const record *held = entry->record;
        if (!held || (entry->hash == hash && held->size == size &&
                      (size == 0 || memcmp(held->key, key, size) == 0)))
            return entry;
    }
}

static void grow_map(dsv4_compiler *c, dsv4_map *map)
{
    const dsv4_map old = *map;
    map->capacity = dsv4_max(8, 2 * old.capacity);
    map->entries = dsv4_take(c, map->capacity, sizeof *map->entries);
    for (const struct dsv4_map_entry *e = old.entries; e && e < old.entries + old.capacity; e++)
        if (e->record)
            *find_entry(map, e->hash, e->record->key, e->record->size) = *e;
}

static record *find_record(dsv4_compiler *c, dsv4_map *map, const void *key, size_t size)
{
    dsv4_spend(c, LOOKUP_WORK + size / 2);
    if (2 * map->count >= map->capacity)
        grow_map(c, map);
    const uint64_t hash = dsv4_hash_bytes(c->hash_key, key, size);
    struct dsv4_map_entry *entry = find_entry(map, hash, key, size);
    if (!entry->record) {
        entry->record = dsv4_take(c, sizeof(record) + size, 1);
        entry->hash = hash;
        *entry->record = (record){NULL, map->count++, size};
        if (size > 0)
            memcpy(entry->record->key, key, size);
    }
    return entry->record;
}

void **dsv4_map_at(dsv4_compiler *c, dsv4_map *map, const void *key, size_t size)
{
    return &find_record(c, map, key, size)->value;
}

size_t dsv4_map_index(dsv4_compiler *c, dsv4_map *map, const void *key, size_t size)
{
    return find_record(c, map, key, size)->index;
}
