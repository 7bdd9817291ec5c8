#include "rank/api/schema_flags.h"

#include "io/file.h"
#include "io/text/python_json.h"

const dsv4_option dsv4_schema_options[] = {
    {"-j, --json-schema", "SCHEMA", "the answer is JSON that matches it; {} allows any",
     DSV4_OPTION_TEXT, offsetof(dsv4_schema_flags, text)},
    {"-jf, --json-schema-file", "FILE", "likewise, from a file", DSV4_OPTION_TEXT,
     offsetof(dsv4_schema_flags, file)},
    {0},
};

dsv4_status dsv4_schema_flags_read(dsv4_schema_flags *flags, dsv4_answer_format *format,
                                   dsv4_error *err)
{
    if (!flags->text && !flags->file)
        return DSV4_OK;
    if (flags->text && flags->file)
        return DSV4_REFUSE(err, "give the schema with either -j or -jf");
    dsv4_buffer file = {0};
    if (flags->file)
        DSV4_TRY(dsv4_read_text(flags->file, &file, err));
    const dsv4_span text = flags->text ? (dsv4_span){flags->text, strlen(flags->text)}
                                       : (dsv4_span){file.data ? file.data : "", file.size};
    const char *name = flags->file ? flags->file : "-j";
    const dsv4_status status =
        dsv4_json_parse(text.at, text.size, &flags->schema, &(bool){false}, err);
    dsv4_buffer_free(&file);
    if (status != DSV4_OK)
        dsv4_error_prefix(err, "%s", flags->file ? name : "-j takes a schema, and -jf a file");
    *format = (dsv4_answer_format){DSV4_BY_SCHEMA, .value = flags->schema, .name = name};
    return status;
}
