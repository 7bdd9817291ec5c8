#include "launcher/flags.h"

#include <string.h>

const dsv4_option *dsv4_option_named(const dsv4_option *options, const char *word)
{
    const size_t length = strcspn(word, "=");
    for (const dsv4_option *option = options; option->names; option++)
        for (const char *name = option->names; *name; name += strspn(name, ", ")) {
            const size_t name_length = strcspn(name, ",");
            if (name_length == length && strncmp(name, word, length) == 0)
                return option;
            name += name_length;
        }
    return NULL;
}

int dsv4_pass_word_on(int count, char *const *args, dsv4_words *rest)
{
    const int taken = count > 1 && dsv4_takes_text(args[0]) ? 2 : 1;
    for (int i = 0; i < taken; i++)
        dsv4_words_add(rest, args[i]);
    return taken;
}

static const dsv4_option *option_among(const dsv4_option_group *groups, size_t group_count,
                                       const char *word)
{
    const dsv4_option *option = NULL;
    for (size_t g = 0; !option && g < group_count; g++)
        option = dsv4_option_named(groups[g].options, word);
    return option;
}

static bool value_follows(const dsv4_option_group *groups, size_t group_count, char *const *args)
{
    const dsv4_option *option = option_among(groups, group_count, args[0]);
    if (!option || !option->value || strchr(args[0], '='))
        return false;
    return dsv4_listed("TEXT WORD", option->value, strlen(option->value)) ||
           !option_among(groups, group_count, args[1]);
}

dsv4_status dsv4_take_flag(const dsv4_option_group *groups, size_t group_count, int count,
                           char *const *args, int *taken, dsv4_error *err)
{
    *taken = count > 1 && value_follows(groups, group_count, args) ? 2 : 1;
    return dsv4_options_parse(groups, group_count, *taken, args, err);
}

dsv4_status dsv4_take_flags(const dsv4_option_group *groups, size_t group_count, int count,
                            char *const *args, dsv4_error *err)
{
    for (int i = 0, taken; i < count; i += taken)
        DSV4_TRY(dsv4_take_flag(groups, group_count, count - i, args + i, &taken, err));
    return DSV4_OK;
}

dsv4_status dsv4_take_own_flags(dsv4_option_group own, int count, char *const *args,
                                dsv4_words *rest, dsv4_error *err)
{
    for (int i = 0, taken; i < count; i += taken) {
        if (dsv4_option_named(own.options, args[i]))
            DSV4_TRY(dsv4_take_flag(&own, 1, count - i, args + i, &taken, err));
        else
            taken = dsv4_pass_word_on(count - i, args + i, rest);
    }
    return rest->failed ? DSV4_NO_MEMORY(err) : DSV4_OK;
}
