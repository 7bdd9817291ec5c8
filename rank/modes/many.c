#include "rank/modes/many.h"

#include <malloc.h>

#include "base/log.h"
#include "rank/modes/input.h"

static const dsv4_option SAMPLE_OPTIONS[] = {
    {"--sample-on", "last|all", "which ranks sample; all is a check, and slower [last]",
     DSV4_OPTION_CHOICE, offsetof(dsv4_many, sample_on_all)},
    {0},
};

void dsv4_many_declare(dsv4_many *many, dsv4_flag_groups *groups)
{
    many->sampling_flags = dsv4_unset_sampling_flags;
    many->speculation_flags = dsv4_default_speculation_flags;
    many->executor_flags = dsv4_default_executor_flags;
    dsv4_add_flags(groups, NULL, SAMPLE_OPTIONS, many);
    dsv4_add_flags(groups, NULL, dsv4_capacity_options, &many->capacity_flags);
    dsv4_add_flags(groups, "Defaults, for requests that do not say", dsv4_chat_options,
                   &many->chat_flags);
    dsv4_add_flags(groups, NULL, dsv4_sampling_options, &many->sampling_flags);
    dsv4_add_flags(groups, NULL, dsv4_schema_options, &many->schema_flags);
    dsv4_add_flags(groups, "Speculation", dsv4_speculation_options, &many->speculation_flags);
    dsv4_add_flags(groups, "Model and ranks", dsv4_executor_options, &many->executor_flags);
}

static dsv4_status open_api(dsv4_many *many, bool serves, dsv4_error *err)
{
    const dsv4_checkpoint *checkpoint = &many->executor.checkpoint;
    const dsv4_config *config = &checkpoint->config;
    DSV4_TRY(dsv4_input_tokenizer(checkpoint, false, &many->tokenizer, err));
    DSV4_TRY(dsv4_chat_defaults_read(&many->chat_flags, many->tokenizer, checkpoint->path.text,
                                     &many->chat, err));
    if (!many->tokenizer)
        dsv4_log("note: the model has no tokenizer, so prompts and replies are token ids");
    DSV4_TRY(dsv4_reply_scratch_init(&many->scratch, config->shape.vocabulary,
                                     many->executor.context, err));
    DSV4_TRY(dsv4_schema_flags_read(&many->schema_flags, &many->sampling_flags.format, err));
    many->executor.tokenizer = many->tokenizer;
    many->scratch.masker = &many->executor.masker;
    many->grammars.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    if (!serves && many->sampling_flags.salt == 0) /* which is a batch's default */
        many->sampling_flags.salt = DSV4_UNSET;
    many->api = (dsv4_api_config){
        .model = config,
        .model_name = DSV4_DEFAULT_MODEL_NAME,
        .context = many->executor.context,
        .tokenizer = many->tokenizer,
        .chat = &many->chat,
        .sampling = &many->sampling_flags,
        .scratch = &many->scratch,
        .bounds_logprobs = true,
        .serves = serves,
        .grammars = &many->grammars,
    };
    return dsv4_api_config_check(&many->api, err);
}

dsv4_status dsv4_many_open(dsv4_many *many, dsv4_comm *comm, bool serves, dsv4_error *err)
{
    dsv4_executor *executor = &many->executor;
    /* So that memory goes back after a burst. glibc would give each thread an arena, which keeps
     * the most it ever held, and would raise the threshold as large blocks are freed. */
    mallopt(M_ARENA_MAX, 4);
    mallopt(M_MMAP_THRESHOLD, 128 << 10);
    DSV4_TRY(dsv4_executor_open(comm, &many->executor_flags, executor, err));
    DSV4_TRY(dsv4_choose_drafts(&many->speculation_flags, executor, err));
    if (!dsv4_executor_leads(executor))
        return DSV4_OK;
    DSV4_TRY(open_api(many, serves, err));
    return dsv4_many_plan(many, false, 0, err);
}

dsv4_status dsv4_many_plan(dsv4_many *many, bool rates, size_t preambles, dsv4_error *err)
{
    const dsv4_executor *executor = &many->executor;
    const dsv4_capacity_facts facts = {executor->grid.stages,
                                       executor->context,
                                       executor->chunk,
                                       executor->checkpoint.config.shape.vocabulary,
                                       executor->drafts.most,
                                       many->api.serves,
                                       rates,
                                       preambles};
    return dsv4_capacity_limits(&many->capacity_flags, facts, &many->limits, err);
}

dsv4_status dsv4_many_start(dsv4_many *many, dsv4_error *err)
{
    const dsv4_delivery delivery = many->sample_on_all ? DSV4_LOGITS_TO_ALL : DSV4_TOKEN_TO_FIRST;
    DSV4_TRY(dsv4_executor_start(&many->executor, many->limits, delivery, err));
    if (!dsv4_executor_leads(&many->executor))
        return DSV4_OK;
    return dsv4_executor_open_engines(&many->executor, many->api.serves, &many->replicas, err);
}

void dsv4_many_close(dsv4_many *many, dsv4_status status, const dsv4_error *err)
{
    dsv4_replicas_free(&many->replicas);
    dsv4_sampler_free(&many->scratch);
    dsv4_grammar_cache_free(&many->grammars);
    json_decref(many->schema_flags.schema);
    json_decref(many->chat.system);
    dsv4_tokenizer_free(many->tokenizer);
    dsv4_executor_close(&many->executor, status, err);
}
