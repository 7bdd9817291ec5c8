#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void dsv4_error_set(dsv4_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    err->code = DSV4_NO_CODE;
    err->quoted_bytes = 0;
}

void dsv4_error_prefix(dsv4_error *err, const char *format, ...)
{
    const dsv4_error cause = *err;
    dsv4_error context;
    va_list args;
    va_start(args, format);
    vsnprintf(context.message, sizeof context.message, format, args);
    va_end(args);
    dsv4_error_set(err, "%s: %s", context.message, cause.message);
    err->code = cause.code;
    err->quoted_bytes = cause.quoted_bytes;
}

void dsv4_error_append(dsv4_error *err, const char *format, ...)
{
    const size_t length = strlen(err->message);
    va_list args;
    va_start(args, format);
    vsnprintf(err->message + length, sizeof err->message - length, format, args);
    va_end(args);
    if (err->quoted_bytes > 0) /* counted from the end */
        err->quoted_bytes += (unsigned)strlen(err->message + length);
}
