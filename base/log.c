#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/controls.h"
#include "base/output.h"

void dsv4_log(const char *format, ...)
{
    char line[2048], escaped[sizeof line];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    fprintf(stderr, "%sdsv4: %s\n", dsv4_output_before_log(),
            dsv4_escape_controls(line, escaped, sizeof escaped));
}

const char *dsv4_bytes_text(double bytes, char text[DSV4_AMOUNT_BYTES])
{
    const double unit = bytes < 1e5 ? 1e3 : bytes < 1e9 ? 1e6 : 1e9;
    snprintf(text, DSV4_AMOUNT_BYTES, "%.1f %cB", bytes / unit,
             unit == 1e3   ? 'k'
             : unit == 1e6 ? 'M'
                           : 'G');
    return text;
}
