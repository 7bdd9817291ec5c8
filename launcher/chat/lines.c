#include "launcher/chat/lines.h"

#include <errno.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/output.h"
#include "io/text_stream.h"
#include "launcher/words.h"

enum { REMEMBERED_LINES = 1000 };

static char *prompt_of(EditLine *editor)
{
    dsv4_typed_lines *lines;
    el_get(editor, EL_CLIENTDATA, &lines);
    return lines->continues ? ". " : "> ";
}

static void only_interrupt(int signal)
{
    (void)signal;
}

static unsigned char drop_line(EditLine *editor, int key)
{
    (void)key;
    dsv4_typed_lines *lines;
    el_get(editor, EL_CLIENTDATA, &lines);
    lines->dropped = true;
    return CC_EOF;
}

/* libedit notices a SIGINT only if it comes during a read, whereas a key waits to be read. */
static void read_ctrl_c_as_key(EditLine *editor)
{
    /* "intr=" turns the signal off, and "-intr" keeps it off when libedit rereads the settings. */
    el_set(editor, EL_SETTY, "-d", "intr=", "-intr", NULL);
    el_set(editor, EL_ADDFN, "drop-line", "Drop the line", drop_line);
    el_set(editor, EL_BIND, "^C", "drop-line", NULL);
    el_set(editor, EL_BIND, "-a", "^C", "drop-line", NULL); /* vi's command mode */
}

dsv4_status dsv4_typed_lines_open(dsv4_typed_lines *lines, dsv4_error *err)
{
    *lines = (dsv4_typed_lines){0};
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return DSV4_OK;
    /* Messages are UTF-8, and libedit drops what its locale cannot spell. */
    if (!setlocale(LC_CTYPE, "") || MB_CUR_MAX == 1)
        setlocale(LC_CTYPE, "C.UTF-8");
    lines->editor = el_init("dsv4", stdin, dsv4_unfiltered_output(), stderr);
    lines->history = history_init();
    if (!lines->editor || !lines->history)
        return DSV4_NO_MEMORY(err);
    history(lines->history, &(HistEvent){0}, H_SETSIZE, REMEMBERED_LINES);
    el_set(lines->editor, EL_CLIENTDATA, lines);
    el_set(lines->editor, EL_PROMPT, prompt_of);
    el_set(lines->editor, EL_EDITOR, "emacs");
    el_set(lines->editor, EL_SIGNAL, 1);
    el_set(lines->editor, EL_HIST, history, lines->history);
    el_source(lines->editor, NULL);
    read_ctrl_c_as_key(lines->editor);
    sigaction(SIGINT, &(struct sigaction){.sa_handler = only_interrupt}, NULL);
    return DSV4_OK;
}

void dsv4_typed_lines_close(dsv4_typed_lines *lines)
{
    if (lines->editor)
        el_end(lines->editor);
    if (lines->history)
        history_end(lines->history);
}

typedef enum { GOT_LINE, INTERRUPTED, ENDED } outcome;

static outcome append_plain_line(dsv4_buffer *out)
{
    char *line = NULL;
    const ssize_t size = getline(&line, &(size_t){0}, stdin);
    const size_t mark = size > 0 ? dsv4_bom_size(line, (size_t)size) : 0;
    if (size > 0)
        dsv4_buffer_append(out, line + mark, (size_t)size - mark);
    free(line);
    return size > 0 ? GOT_LINE : ENDED;
}

static outcome append_edited_line(dsv4_typed_lines *lines, dsv4_buffer *out)
{
    int count;
    lines->dropped = false;
    const char *line = el_gets(lines->editor, &count);
    if (!line) {
        const bool interrupted = lines->dropped || (count < 0 && errno == EINTR);
        putchar('\n');
        return interrupted ? INTERRUPTED : ENDED;
    }
    if (line[strspn(line, " \n")])
        history(lines->history, &(HistEvent){0}, H_ENTER, line);
    dsv4_buffer_append_text(out, line);
    return GOT_LINE;
}

static bool ends_line(char c)
{
    return c == '\r' || c == '\n';
}

bool dsv4_typed_lines_read(dsv4_typed_lines *lines, dsv4_buffer *out)
{
    for (out->size = 0;;) {
        lines->continues = out->size > 0;
        const size_t start = out->size;
        const outcome got = lines->editor ? append_edited_line(lines, out) : append_plain_line(out);
        if (got == ENDED || out->failed)
            return out->size > 0 && !out->failed;
        if (got == INTERRUPTED) {
            out->size = 0;
            continue;
        }
        while (out->size > start && ends_line(out->data[out->size - 1]))
            out->data[--out->size] = '\0';
        if (out->size == start || out->data[out->size - 1] != '\\')
            return true;
        out->data[out->size - 1] = '\n';
    }
}
