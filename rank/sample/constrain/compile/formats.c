#include "rank/sample/constrain/compile/formats.h"

#include <string.h>

#include "base/util.h"

#define HEX "[0-9A-Fa-f]"

/* RFC 3339, without the year 0 and leap seconds, which most parsers refuse. */
#define YEAR "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define DAY                                                                             \
    "((0[13578]|1[02])-(0[1-9]|[12][0-9]|3[01])|(0[469]|11)-(0[1-9]|[12][0-9]|30)|02-(" \
    "0[1-9]|1[0-9]|2[0-8]))"
#define DATE "(" YEAR "-" DAY "|([0-9]{2}" FOURTH "|" FOURTH "00)-02-29)"
#define CLOCK "([01][0-9]|2[0-3]):[0-5][0-9]"
#define TIME CLOCK ":[0-5][0-9](\\.[0-9]{1,12})?([Zz]|[+-]" CLOCK ")"
#define N "[0-9]+"
#define HOURS "T(" N "H(" N "M(" N "S)?)?|" N "M(" N "S)?|" N "S)"
#define DURATION "P((" N "Y(" N "M(" N "D)?)?|" N "M(" N "D)?|" N "D)(" HOURS ")?|" HOURS "|" N "W)"

/* RFC 3986, and 3987 where `more` adds its characters. */
#define OCTET "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
#define IPV4 "(" OCTET "\\.){3}" OCTET
#define H16 HEX "{1,4}"
#define BEFORE(most) "((" H16 ":){0," #most "}" H16 ")?::"
#define AFTER(count) "(" H16 ":){" #count "}"
#define IPV6                                                                                       \
    "((" AFTER(6) "|::" AFTER(5) "|" BEFORE(0) AFTER(4) "|" BEFORE(1) AFTER(3) "|" BEFORE(2)       \
        AFTER(2) "|" BEFORE(3) AFTER(1) "|" BEFORE(4) ")(" H16 ":" H16 "|" IPV4 ")|" BEFORE(5) H16 \
        "|" BEFORE(6) ")"
#define CHAR(more) "([A-Za-z0-9._~!$&'()*+,;=" more "-]|%" HEX "{2})"
#define PATH(more) CHAR(":@/" more) "*"
#define AUTHORITY(more) \
    "//(" CHAR(":" more) "*@)?(\\[" IPV6 "\\]|" CHAR(more) "*)(:[0-9]*)?(/" PATH(more) ")?"
#define ROOTED(more) "/(" CHAR(":@" more) PATH(more) ")?"
#define ENDING(more) "(\\?" CHAR(":@/?" more) "*)?(#" CHAR(":@/?" more) "*)?"
#define SCHEME "[A-Za-z][A-Za-z0-9+.-]*:"
#define ROOTLESS(more) CHAR(":@" more) PATH(more)
#define URI(more) SCHEME "(" AUTHORITY(more) "|" ROOTED(more) "|" ROOTLESS(more) ")?" ENDING(more)
#define REFERENCE(more)                                                                      \
    "((" SCHEME ")?(" AUTHORITY(more) "|" ROOTED(more) ")?|" SCHEME ROOTLESS(more) "|" CHAR( \
        "@" more) "+(/" PATH(more) ")?)" ENDING(more)
#define UCS \
    "\\u00a0-\\ud7ff\\uf900-\\ufdcf\\ufdf0-\\uffef\\u{10000}-\\u{1fffd}\\u{20000}-\\u{2fffd}"

/* RFC 1123 and 5321, without quoted names and addresses in brackets. */
#define LABEL "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
#define HOST(label) label "(\\." label ")*"
/* One with hyphens for its third and fourth characters would have to be valid Punycode. */
#define PLAIN_LABEL                                                                                \
    "[A-Za-z0-9](([A-Za-z0-9-]{0,2}|[A-Za-z0-9-]([A-Za-z0-9][A-Za-z0-9-]|-[A-Za-z0-9])[A-Za-z0-9-" \
    "]{0,58})[A-Za-z0-9])?"
#define ATOM "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
#define EMAIL ATOM "(\\." ATOM ")*@" HOST(LABEL)

/* RFC 6901 and 6570. */
#define POINTER "(/([^~/]|~[01])*)*"
#define VARIABLE_CHAR "([A-Za-z0-9_]|%" HEX "{2})"
#define VARIABLE VARIABLE_CHAR "(\\.?" VARIABLE_CHAR ")*(:[1-9][0-9]{0,3}|\\*)?"
#define TEMPLATE \
    "([!#$&(-;=?-\\[\\]_a-z~" UCS "]|%" HEX "{2}|\\{[+#./;?&]?" VARIABLE "(," VARIABLE ")*\\})*"

const char *dsv4_format_pattern(const char *name, bool *is_defined)
{
    static const struct {
        const char *name, *pattern;
    } FORMATS[] = {
        {"date", DATE},
        {"time", TIME},
        {"date-time", DATE "[Tt]" TIME},
        {"duration", DURATION},
        {"email", EMAIL},
        {"idn-email", EMAIL},
        {"hostname", HOST(PLAIN_LABEL)},
        {"idn-hostname", HOST(PLAIN_LABEL)},
        {"ipv4", IPV4},
        {"ipv6", IPV6},
        {"uri", URI("")},
        {"iri", URI(UCS)},
        {"uri-reference", REFERENCE("")},
        {"iri-reference", REFERENCE(UCS)},
        {"uri-template", TEMPLATE},
        {"uuid", HEX "{8}(-" HEX "{4}){3}-" HEX "{12}"},
        {"json-pointer", POINTER},
        {"relative-json-pointer", "(0|[1-9][0-9]*)(#|" POINTER ")"},
        {"regex", NULL},
    };
    size_t i = 0;
    while (i < DSV4_COUNT(FORMATS) && strcmp(FORMATS[i].name, name) != 0)
        i++;
    *is_defined = i < DSV4_COUNT(FORMATS);
    return *is_defined ? FORMATS[i].pattern : NULL;
}
