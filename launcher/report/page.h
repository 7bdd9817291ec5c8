/* The report as one HTML page, which has no scripts and loads nothing. */
#ifndef DSV4_LAUNCHER_REPORT_PAGE_H
#define DSV4_LAUNCHER_REPORT_PAGE_H

#include "base/buffer.h"
#include "launcher/report/study.h"

#define DSV4_PAGE_FORMAT "dsv4-report"

/* The bytes depend on the study alone. A lack of memory is left in the buffer. */
void dsv4_page_write(dsv4_buffer *out, const dsv4_study *study);

#endif
