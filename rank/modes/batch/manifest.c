#include "rank/modes/batch/manifest.h"

#include <string.h>

#include "base/log.h"
#include "io/json_build.h"
#include "io/text/python_json.h"

static const char START_OVER[] = "name another output, or delete it to start over";

static json_t *json_of_digest(const dsv4_digest *digest)
{
    char hex[65];
    dsv4_digest_hex(digest, hex);
    return json_string(hex);
}

static bool is_given(const dsv4_option *option, const void *field)
{
    static const size_t BYTES[] = {
        [DSV4_OPTION_SWITCH] = sizeof(bool),     [DSV4_OPTION_TEXT] = sizeof(const char *),
        [DSV4_OPTION_INTEGER] = sizeof(int64_t), [DSV4_OPTION_TOKENS] = sizeof(int64_t),
        [DSV4_OPTION_REAL] = sizeof(double),     [DSV4_OPTION_CHOICE] = sizeof(int),
        [DSV4_OPTION_TEXTS] = sizeof(size_t), /* count */
    };
    const void *unset = (const char *)&dsv4_unset_sampling_flags + option->offset;
    return memcmp(field, unset, BYTES[option->kind]) != 0;
}

static json_t *value_of(const dsv4_option *option, const void *field)
{
    if (option->kind == DSV4_OPTION_SWITCH)
        return json_boolean(*(const bool *)field);
    if (option->kind == DSV4_OPTION_TEXT)
        return json_string(*(const char *const *)field);
    if (option->kind == DSV4_OPTION_REAL)
        return json_real(*(const double *)field);
    if (dsv4_option_is_whole(option))
        return json_integer(*(const int64_t *)field);
    if (option->kind == DSV4_OPTION_CHOICE)
        return json_integer(*(const int *)field);
    const dsv4_texts *texts = field;
    json_t *array = json_array();
    for (size_t i = 0; i < texts->count; i++)
        array = dsv4_with_item(array, json_string(texts->at[i]));
    return array;
}

/* As text, since the order of its keys counts. */
static json_t *digest_of_schema(const json_t *schema)
{
    dsv4_buffer text = {0};
    dsv4_json_print(schema, &text);
    dsv4_digest digest;
    const bool is_made =
        !text.failed && dsv4_sha256_of(text.data, text.size, &digest, &(dsv4_error){0}) == DSV4_OK;
    dsv4_buffer_free(&text);
    return is_made ? json_of_digest(&digest) : NULL;
}

/* Only what was given is listed, so that a flag added later leaves old jobs as they are. */
static json_t *describe_settings(const dsv4_api_config *config, dsv4_shard shard)
{
    const dsv4_chat_defaults *chat = config->chat;
    const dsv4_effort_text effort = dsv4_effort_spell(chat->effort);
    json_t *settings = json_pack(
        "{sI, so, ss, ss, ss*, sO*}", "--ctx-size", (json_int_t)config->context, "--shard",
        json_sprintf("%zu/%zu", shard.index, shard.count), "--chat-format", chat->dialect->name,
        "--reasoning", chat->thinking ? "on" : "off", "--reasoning-effort",
        effort.text[0] ? effort.text : NULL, "--system-prompt", chat->system);
    for (const dsv4_option *option = dsv4_sampling_options; option->names; option++) {
        const char *long_name = strstr(option->names, "--");
        char name[64];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(long_name, ","), long_name);
        const void *field = (const char *)config->sampling + option->offset;
        if (is_given(option, field))
            settings = dsv4_with_key(settings, name, value_of(option, field));
    }
    const json_t *schema = config->sampling->format.value;
    return schema ? dsv4_with_key(settings, "--json-schema", digest_of_schema(schema)) : settings;
}

dsv4_status dsv4_manifest_make(const dsv4_batch_input *input, dsv4_shard shard,
                               const dsv4_fingerprint *model, const dsv4_api_config *config,
                               json_t **out, dsv4_error *err)
{
    *out = json_pack("{so, ss, ss, so, s[]}", "input", json_of_digest(&input->digest), "model",
                     model->hex, "model_files", model->files.hex, "settings",
                     describe_settings(config, shard), "arithmetic");
    return *out ? DSV4_OK : DSV4_REFUSE(err, "the text of a sampling flag is not UTF-8");
}

static const char *text_at(const json_t *manifest, const char *key)
{
    const char *text = json_string_value(json_object_get(manifest, key));
    return text ? text : "";
}

/* Version 1 did not store the id, but derived it in this way. */
static dsv4_status assign_id(json_t *manifest, dsv4_error *err)
{
    const json_t *settings = json_object_get(manifest, "settings");
    const json_t *arithmetic = json_array_get(json_object_get(manifest, "arithmetic"), 0);
    if (!settings || !arithmetic)
        return DSV4_OK;
    dsv4_buffer text = {0};
    dsv4_buffer_print(&text, "%s %s ", text_at(manifest, "input"), text_at(manifest, "model"));
    dsv4_json_print(settings, &text);
    dsv4_json_print(arithmetic, &text);
    dsv4_digest digest;
    const dsv4_status status =
        text.failed ? DSV4_NO_MEMORY(err) : dsv4_sha256_of(text.data, text.size, &digest, err);
    dsv4_buffer_free(&text);
    DSV4_TRY(status);
    return json_object_set_new(manifest, "id", json_of_digest(&digest)) == 0 ? DSV4_OK
                                                                             : DSV4_NO_MEMORY(err);
}

dsv4_status dsv4_manifest_migrate(json_t *manifest, const dsv4_fingerprint *model, dsv4_error *err)
{
    DSV4_TRY(assign_id(manifest, err));
    const bool same_model = strcmp(text_at(manifest, "model"), model->v1_hex) == 0;
    if ((same_model && json_object_set_new(manifest, "model", json_string(model->hex)) != 0) ||
        json_object_set_new(manifest, "migrated", json_true()) != 0)
        return DSV4_NO_MEMORY(err);
    return DSV4_OK;
}

bool dsv4_manifest_is_migrated(const json_t *manifest)
{
    return json_is_true(json_object_get(manifest, "migrated"));
}

bool dsv4_manifest_is_repeatable(const json_t *manifest)
{
    return !dsv4_manifest_is_migrated(manifest) &&
           json_array_size(json_object_get(manifest, "arithmetic")) == 1;
}

static const char *shown(const json_t *value, dsv4_buffer *text)
{
    if (value)
        dsv4_json_print(value, text);
    return text->data ? text->data : "not given";
}

/* Over the keys of `listed`, which is one of the two. */
static dsv4_status compare_settings(json_t *listed, const json_t *now, const json_t *earlier,
                                    const char *path, dsv4_error *err)
{
    const char *flag;
    json_t *value;
    json_object_foreach (listed, flag, value) {
        const json_t *was = json_object_get(earlier, flag), *is = json_object_get(now, flag);
        if (json_equal(was, is))
            continue;
        dsv4_buffer before = {0}, after = {0};
        dsv4_error_set(err,
                       "%s was begun with other settings: %s was %.200s, and is now %.200s; "
                       "restore that, %s",
                       path, flag, shown(was, &before), shown(is, &after), START_OVER);
        dsv4_buffer_free(&before);
        dsv4_buffer_free(&after);
        return DSV4_BAD_INPUT;
    }
    return DSV4_OK;
}

static dsv4_status compare_digests(const json_t *now, const json_t *earlier,
                                   const dsv4_fingerprint *model, const char *path, dsv4_error *err)
{
    const bool same_input = strcmp(text_at(now, "input"), text_at(earlier, "input")) == 0;
    if (same_input && strcmp(text_at(now, "model"), text_at(earlier, "model")) == 0)
        return DSV4_OK;
    dsv4_error_set(err, "%s was begun with another %s", path, same_input ? "model" : "input");
    if (same_input)
        dsv4_name_changed_file(&model->files, text_at(earlier, "model_files"), err);
    dsv4_error_append(err, "; restore that, %s", START_OVER);
    return DSV4_BAD_INPUT;
}

dsv4_status dsv4_manifest_continue(json_t *now, const json_t *earlier,
                                   const dsv4_fingerprint *model, const char *output_path,
                                   dsv4_error *err)
{
    DSV4_TRY(compare_digests(now, earlier, model, output_path, err));
    json_t *is = json_object_get(now, "settings"), *was = json_object_get(earlier, "settings");
    DSV4_TRY(compare_settings(is, is, was, output_path, err));
    DSV4_TRY(compare_settings(was, is, was, output_path, err));
    const json_t *ids = json_object_get(earlier, "arithmetic");
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (json_is_string(json_array_get(ids, i)) &&
            json_array_append(json_object_get(now, "arithmetic"), json_array_get(ids, i)) != 0)
            return DSV4_NO_MEMORY(err);
    static const char *const KEPT[] = {"id", "migrated"};
    for (size_t i = 0; i < DSV4_COUNT(KEPT); i++) {
        json_t *value = json_object_get(earlier, KEPT[i]);
        if (value && json_object_set(now, KEPT[i], value) != 0)
            return DSV4_NO_MEMORY(err);
    }
    return DSV4_OK;
}

static dsv4_status add_arithmetic(json_t *manifest, const char *arithmetic, bool allow_mixed,
                                  const char *output_path, dsv4_error *err)
{
    json_t *ids = json_object_get(manifest, "arithmetic");
    const char *last = json_string_value(json_array_get(ids, json_array_size(ids) - 1));
    if (last && strcmp(last, arithmetic) == 0)
        return DSV4_OK;
    if (last && !allow_mixed)
        return DSV4_REFUSE(err,
                           "%s was computed under the arithmetic id %s, and this job has %s, which "
                           "gives other bits; use the same back end and precision, or go on with "
                           "--allow-mixed",
                           output_path, last, arithmetic);
    if (last)
        dsv4_log("warning: going on under the arithmetic id %s after %s, so %s will differ from an "
                 "unbroken run's",
                 arithmetic, last, output_path);
    return json_array_append_new(ids, json_string(arithmetic)) == 0 ? DSV4_OK : DSV4_NO_MEMORY(err);
}

dsv4_status dsv4_manifest_run_under(json_t *manifest, const char *arithmetic, bool allow_mixed,
                                    const char *output_path, dsv4_error *err)
{
    DSV4_TRY(add_arithmetic(manifest, arithmetic, allow_mixed, output_path, err));
    return *text_at(manifest, "id") ? DSV4_OK : assign_id(manifest, err);
}
