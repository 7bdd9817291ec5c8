/* Regular expressions. The input's first byte chooses where the request has the pattern. Where it
 * means the same to the C library, that must agree. */
#include <regex.h>

#include "tests/fuzz/constraint_properties.h"

enum { LONGEST_COMPARED = 40 };

static regex_t reference;

static bool matches(const json_t *content)
{
    return regexec(&reference, json_is_string(content) ? json_string_value(content) : "", 0, NULL,
                   0) == 0;
}

static bool compile_reference(fuzz_bytes pattern)
{
    char text[LONGEST_COMPARED + 8];
    snprintf(text, sizeof text, "^(%.*s)$", (int)dsv4_min(pattern.size, LONGEST_COMPARED),
             pattern.data);
    const bool is_common = strspn(text + 2, "abcxyz|*+?()[]-") == pattern.size + 1 &&
                           !strstr(text, "(?") && !strstr(text, "?)") && !strstr(text, "[[");
    return is_common && regcomp(&reference, text, REG_EXTENDED | REG_NOSUB) == 0;
}

bool fuzz_try(fuzz_bytes input)
{
    const uint8_t place = fuzz_take_byte(&input) % 4;
    json_t *pattern = json_stringn(input.size > 0 ? input.data : "", input.size);
    if (!pattern)
        return false;
    const char *key = json_string_value(pattern);
    json_t *body = place == 0   ? json_pack("{sO}", "guided_regex", pattern)
                   : place == 1 ? json_pack("{s{ss, sO, si, si}}", "json_schema", "type", "string",
                                            "pattern", pattern, "minLength", 3, "maxLength", 9)
                   : place == 2
                       ? json_pack("{s{ss, s{sO}}}", "json_schema", "type", "string", "not",
                                   "pattern", pattern)
                       : json_pack("{s{ss, s{s{}}, sb}}", "json_schema", "type", "object",
                                   "patternProperties", key, "additionalProperties", false);
    json_decref(pattern);
    const bool is_compared = place == 0 && compile_reference(input);
    const bool accepted = fuzz_try_constraint(body, 0, input.size, is_compared ? matches : NULL);
    if (is_compared)
        regfree(&reference);
    return accepted;
}

void fuzz_set_up(void)
{
    static const char *const PATTERNS[] = {"^(a|bc)*x[a-c]+$",
                                           "^\\d{2,4}-\\w+\\s?$",
                                           "^[^\\W_]{3}é.😀?$",
                                           "^(?!ab)(?=.*c)[a-c]{3,}",
                                           "^\\u00e9\\ud83d\\ude00\\x41+",
                                           "^(?<n>a+?)(?:\\p{L}|[\\]\\-\"]){2}",
                                           "^x|yz$|a{3}",
                                           "^[a-z]{2}\\/\\\\$"};
    for (size_t i = 0; i < DSV4_COUNT(PATTERNS); i++)
        for (int place = 0; place < 4; place++) {
            char seed[80];
            fuzz_add_seed(seed, (size_t)snprintf(seed, sizeof seed, "%d%s", place, PATTERNS[i]));
        }
    static const char *const COMMON[] = {"0(a|bc)*x[a-c]+", "0((ab?)+|c*)(x|yz)+", "0[x-z]a|b*c"};
    for (size_t i = 0; i < DSV4_COUNT(COMMON); i++)
        fuzz_add_seed(COMMON[i], strlen(COMMON[i]));
    fuzz_add_bad_seed("0(a", 3);
}
