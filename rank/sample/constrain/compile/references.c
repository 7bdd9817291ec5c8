#include "rank/sample/constrain/compile/references.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const json_t *schema;
    const char *base;
} reference;

typedef struct {
    dsv4_compiler *c;
    dsv4_map named;  /* schemas by their URI, which has a fragment for an anchor */
    dsv4_map strays; /* likewise, under unknown keywords, where an id may be only data */
    bool is_astray;
    bool has_plain_ids; /* "id" sets the base, as up to draft 4 */
    DSV4_VECTOR(reference) references;
} survey;

static const char *text_at(const json_t *schema, const char *key)
{
    return json_string_value(json_object_get(schema, key));
}

/* The URI without its fragment. */
static const char *join(dsv4_compiler *c, const char *base, const char *uri)
{
    if (*uri == '#' || !*uri)
        return base;
    const char *authority = strstr(base, "//");
    const size_t root =
        authority ? (size_t)(authority + 2 - base) + strcspn(authority + 2, "/") : 0;
    size_t kept = uri[strcspn(uri, ":/#")] == ':' ? 0 : *uri == '/' ? root : strlen(base);
    for (bool rises = kept > root; rises;) {
        while (kept > root && base[kept - 1] != '/')
            kept--;
        uri += strncmp(uri, "./", 2) == 0 ? 2 : 0;
        rises = strncmp(uri, "../", 3) == 0 && kept > root + 1;
        uri += rises ? 3 : 0;
        kept -= rises;
    }
    return dsv4_take_text(c, "%.*s%s%.*s", (int)kept, base,
                          kept > 0 && kept == root && *uri != '/' ? "/" : "",
                          (int)strcspn(uri, "#"), uri);
}

static const json_t **place_of(survey *s, bool is_stray, const char *base, const char *anchor)
{
    const char *uri = dsv4_take_text(s->c, "%s#%s", base, anchor);
    return (const json_t **)dsv4_map_at(s->c, is_stray ? &s->strays : &s->named, uri, strlen(uri));
}

static const json_t *find(survey *s, const char *base, const char *anchor)
{
    const json_t *schema = *place_of(s, false, base, anchor);
    return schema ? schema : *place_of(s, true, base, anchor);
}

static void name(survey *s, const char *base, const char *anchor, const json_t *schema)
{
    const json_t **place = place_of(s, s->is_astray, base, anchor);
    if (!*place)
        *place = schema;
}

/* Returns the base of the references in it. */
static const char *note_schema(survey *s, const json_t *schema, const char *base)
{
    const bool refers = text_at(schema, "$ref") != NULL;
    const char *id = text_at(schema, "$id") ? text_at(schema, "$id") : text_at(schema, "id");
    if (id && !(refers && s->c->ignores_siblings && schema != s->c->root)) {
        const char *own = join(s->c, base, id);
        name(s, own, strchr(id, '#') && schema != s->c->root ? strchr(id, '#') + 1 : "", schema);
        if (text_at(schema, "$id") || s->has_plain_ids || schema == s->c->root)
            base = own;
    }
    if (text_at(schema, "$anchor"))
        name(s, base, text_at(schema, "$anchor"), schema);
    if (refers)
        DSV4_PUSH(s->c, s->references, (reference){schema, base});
    return base;
}

typedef enum { SCHEMA, SCHEMAS_BY_NAME, DATA, UNKNOWN } role;

static role role_under(const char *key)
{
    static const char *const KEYWORDS[UNKNOWN][16] = {
        [SCHEMA] = {"items", "prefixItems", "additionalItems", "additionalProperties", "allOf",
                    "anyOf", "oneOf", "not", "if", "then", "else", "propertyNames"},
        [SCHEMAS_BY_NAME] = {"properties", "patternProperties", "definitions", "$defs",
                             "dependencies", "dependentSchemas"},
        [DATA] = {"enum", "const", "default", "examples"},
    };
    for (role is = SCHEMA; is < UNKNOWN; is++)
        for (const char *const *keyword = KEYWORDS[is]; *keyword; keyword++)
            if (strcmp(key, *keyword) == 0)
                return is;
    return UNKNOWN;
}

static void visit(survey *s, json_t *value, role is, const char *base, size_t depth)
{
    dsv4_spend(s->c, 16);
    if (!json_is_object(value) && !json_is_array(value))
        return;
    if (depth == DSV4_MAX_SCHEMA_DEPTH)
        dsv4_compiler_refuse(s->c, "the schema is nested more than %d deep", DSV4_MAX_SCHEMA_DEPTH);
    const bool was_astray = s->is_astray;
    s->is_astray |= is == UNKNOWN;
    is = is == UNKNOWN ? SCHEMA : is;
    if (is == SCHEMA)
        base = note_schema(s, value, base);
    for (size_t i = 0; i < json_array_size(value); i++)
        visit(s, json_array_get(value, i), is, base, depth + 1);
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        visit(s, json_object_iter_value(at),
              is == DATA     ? DATA
              : is == SCHEMA ? role_under(json_object_iter_key(at))
                             : SCHEMA,
              base, depth + 1);
    s->is_astray = was_astray;
}

/* ---- JSON pointers ---- */

static char *decode_percents(dsv4_compiler *c, const char *text)
{
    char *decoded = dsv4_take(c, strlen(text) + 1, 1), *to = decoded;
    for (; *text; text++) {
        *to++ = *text;
        if (*text == '%' && isxdigit((unsigned char)text[1]) && isxdigit((unsigned char)text[2])) {
            to[-1] = (char)strtol((char[]){text[1], text[2], '\0'}, NULL, 16);
            text += 2;
        }
    }
    return decoded;
}

static const json_t *follow(dsv4_compiler *c, const json_t *value, const char *pointer)
{
    char *key = dsv4_take(c, strlen(pointer) + 1, 1);
    while (value && *pointer++ == '/') {
        size_t size = 0;
        for (; *pointer && *pointer != '/'; pointer++) {
            const bool is_escape = *pointer == '~' && (pointer[1] == '0' || pointer[1] == '1');
            key[size++] = (char)(!is_escape ? *pointer : *++pointer == '0' ? '~' : '/');
        }
        key[size] = '\0';
        const bool is_index = size > 0 && strspn(key, "0123456789") == size;
        value = json_is_array(value) && is_index ? json_array_get(value, strtoul(key, NULL, 10))
                                                 : json_object_get(value, key);
    }
    return value;
}

static const json_t *resolve(survey *s, reference r)
{
    const char *uri = text_at(r.schema, "$ref"), *base = join(s->c, r.base, uri);
    const char *fragment = decode_percents(s->c, strchr(uri, '#') ? strchr(uri, '#') + 1 : "");
    if (*fragment != '/')
        return find(s, base, fragment);
    const json_t *target = follow(s->c, find(s, base, ""), fragment);
    /* Generators write an id on every subschema, and still mean the whole document by "#/". */
    return target || *uri != '#' ? target : follow(s->c, s->c->root, fragment);
}

static const json_t **target_of(dsv4_compiler *c, const json_t *schema)
{
    return (const json_t **)dsv4_map_at(c, &c->targets, &schema, sizeof(void *));
}

void dsv4_resolve_references(dsv4_compiler *c)
{
    const char *draft = text_at(c->root, "$schema");
    c->ignores_siblings = draft && strstr(draft, "/draft-0");
    survey s = {c, .has_plain_ids =
                       draft && (strstr(draft, "/draft-03") || strstr(draft, "/draft-04"))};
    name(&s, "", "", c->root);
    visit(&s, (json_t *)c->root, SCHEMA, "", 0);
    for (size_t i = 0; i < s.references.count; i++) {
        const json_t *target = resolve(&s, s.references.at[i]);
        *target_of(c, s.references.at[i].schema) = target;
    }
}

const json_t *dsv4_reference_target(dsv4_compiler *c, const json_t *schema)
{
    return *target_of(c, schema);
}
