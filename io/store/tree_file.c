#include "io/store/tree_file.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/json_build.h"
#include "io/store/durable.h"
#include "io/store/hdf5_helpers.h"

/* ---- Writing ---- */

static bool write_object(hid_t group, const json_t *object);

static bool all_items(const json_t *array, json_type one, json_type other)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_type type = json_typeof(json_array_get(array, i));
        if (type != one && type != other)
            return false;
    }
    return true;
}

typedef union {
    int64_t integer;
    double real;
} stored_number;

static bool write_numbers(hid_t owner, const char *name, const json_t *array)
{
    const hsize_t count = json_array_size(array);
    const bool whole = all_items(array, JSON_INTEGER, JSON_INTEGER);
    stored_number *numbers = calloc(count, sizeof *numbers);
    if (!numbers)
        return false;
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_array_get(array, i);
        numbers[i] = whole ? (stored_number){.integer = json_integer_value(item)}
                           : (stored_number){.real = json_number_value(item)};
    }
    const hid_t type = whole ? H5T_NATIVE_INT64 : H5T_NATIVE_DOUBLE;
    const hid_t dataset = dsv4_hdf5_create_dataset(owner, name, type, 1, &count, NULL, &count);
    const bool written = H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, numbers) >= 0;
    free(numbers);
    return H5Dclose(dataset) >= 0 && written;
}

/* `value` is an object, or an array of objects. */
static bool write_group(hid_t owner, const char *name, const json_t *value)
{
    const hid_t group = dsv4_hdf5_create_group(owner, name);
    bool written = group >= 0 && write_object(group, value);
    for (size_t i = 0; written && i < json_array_size(value); i++) {
        char index[24];
        snprintf(index, sizeof index, "%zu", i);
        written = write_group(group, index, json_array_get(value, i));
    }
    return H5Gclose(group) >= 0 && written;
}

static bool write_array(hid_t owner, const char *name, const json_t *array)
{
    if (json_array_size(array) == 0)
        return true;
    if (all_items(array, JSON_INTEGER, JSON_REAL))
        return write_numbers(owner, name, array);
    return all_items(array, JSON_OBJECT, JSON_OBJECT) && write_group(owner, name, array);
}

static bool write_member(hid_t owner, const char *name, const json_t *value)
{
    const int64_t integer = json_is_true(value) ? 1 : json_integer_value(value);
    const double real = json_real_value(value);
    switch (json_typeof(value)) {
    case JSON_OBJECT:
        return write_group(owner, name, value);
    case JSON_ARRAY:
        return write_array(owner, name, value);
    case JSON_STRING:
        return dsv4_hdf5_write_text(owner, name, json_string_value(value));
    case JSON_REAL:
        return dsv4_hdf5_write_value(owner, name, H5T_NATIVE_DOUBLE, &real);
    case JSON_NULL:
        return true;
    default:
        return dsv4_hdf5_write_value(owner, name, H5T_NATIVE_INT64, &integer);
    }
}

static bool write_object(hid_t group, const json_t *object)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value) {
        if (!write_member(group, key, value))
            return false;
    }
    return true;
}

/* A document that was read from a file has the format's keys already. */
static bool write_root(hid_t file, dsv4_tree_format format, const json_t *document)
{
    json_t *rest = json_copy((json_t *)document);
    json_object_del(rest, "format");
    json_object_del(rest, "format_version");
    json_object_del(rest, "dsv4_version");
    const bool written = json_is_object(rest) && write_object(file, rest) &&
                         dsv4_hdf5_write_format(file, format.name, format.version);
    json_decref(rest);
    return written;
}

static bool write_file(const char *path, dsv4_tree_format format, const json_t *document)
{
    errno = 0;
    const hid_t file = dsv4_hdf5_create_checked(path);
    if (file < 0)
        return false;
    const bool written = write_root(file, format, document) && H5Fflush(file, H5F_SCOPE_LOCAL) >= 0;
    return H5Fclose(file) >= 0 && written;
}

dsv4_status dsv4_tree_file_check_path(const char *path, dsv4_tree_format format, dsv4_error *err)
{
    return dsv4_check_replaceable(path, format.name, dsv4_hdf5_has_format, err);
}

dsv4_status dsv4_tree_file_write(const char *path, dsv4_tree_format format, const json_t *document,
                                 dsv4_error *err)
{
    dsv4_draft draft;
    DSV4_TRY(dsv4_draft_name(path, &draft, err));
    DSV4_TRY(dsv4_draft_create(&draft, err));
    const dsv4_status status = write_file(draft.partial.text, format, document)
                                   ? dsv4_draft_commit(&draft, err)
                                   : dsv4_hdf5_write_failure(path, err);
    dsv4_draft_close(&draft);
    return status;
}

/* ---- Reading ---- */

/* A small file can describe a vast tree, through links and unwritten chunks. So reading has a
 * budget, counted in numbers, and far above what a real file needs. */
enum { BUDGET = 1 << 22, MEMBER_COST = 64, ATTRIBUTE_COST = 8, MAX_DEPTH = 16 };

/* A function that takes this and returns NULL or false has filled in status and err. */
typedef struct {
    size_t budget;
    int depth;
    char place[256]; /* the path of what is being read */
    dsv4_status status;
    dsv4_error *err;
} tree_reader;

static json_t *read_group(tree_reader *reader, hid_t group);

/* The first complaint stands, since it is the most exact. */
static json_t *refuse(tree_reader *reader, const char *complaint)
{
    if (reader->status == DSV4_OK)
        reader->status =
            DSV4_REFUSE(reader->err, "%s %s", reader->place[0] ? reader->place : "/", complaint);
    return NULL;
}

static json_t *damaged(tree_reader *reader)
{
    return refuse(reader, "cannot be read; the file is damaged");
}

static json_t *unless_out_of_memory(tree_reader *reader, json_t *value)
{
    if (!value && reader->status == DSV4_OK)
        reader->status = DSV4_NO_MEMORY(reader->err);
    return value;
}

static bool spend(tree_reader *reader, hsize_t cost)
{
    if (cost > reader->budget) {
        refuse(reader, "makes the file too large to read");
        return false;
    }
    reader->budget -= cost;
    return true;
}

/* Returns where to cut reader->place to leave again. */
static size_t enter(tree_reader *reader, const char *name)
{
    const size_t length = strlen(reader->place);
    snprintf(reader->place + length, sizeof reader->place - length, "/%s", name);
    return length;
}

/* h5py stores a bool as an enumeration. */
static bool is_whole(hid_t type)
{
    return H5Tget_class(type) == H5T_INTEGER || H5Tget_class(type) == H5T_ENUM;
}

static bool is_number(hid_t type)
{
    return is_whole(type) || H5Tget_class(type) == H5T_FLOAT;
}

static hid_t type_in_memory(hid_t type)
{
    return is_whole(type) ? H5T_NATIVE_INT64 : H5T_NATIVE_DOUBLE;
}

static json_t *json_of_number(tree_reader *reader, hid_t type, stored_number number)
{
    if (is_whole(type))
        return unless_out_of_memory(reader, json_integer(number.integer));
    if (!isfinite(number.real))
        return refuse(reader, "holds a number that is not finite");
    return unless_out_of_memory(reader, json_real(number.real));
}

static json_t *json_of_text(tree_reader *reader, const char *text)
{
    if (!spend(reader, strlen(text) / 16))
        return NULL;
    json_t *string = json_string(text);
    return string ? string : refuse(reader, "is not UTF-8");
}

static json_t *read_text_of_any_size(tree_reader *reader, hid_t attribute, hid_t type)
{
    char *text = NULL;
    json_t *string = H5Aread(attribute, type, &text) >= 0 ? json_of_text(reader, text ? text : "")
                                                          : damaged(reader);
    H5free_memory(text);
    return string;
}

static json_t *read_text_of_fixed_size(tree_reader *reader, hid_t attribute, hid_t type)
{
    const size_t size = H5Tget_size(type);
    if (!spend(reader, size / 16))
        return NULL;
    char *text = calloc(size + 1, 1);
    if (!text)
        return unless_out_of_memory(reader, NULL);
    json_t *string =
        H5Aread(attribute, type, text) >= 0 ? json_of_text(reader, text) : damaged(reader);
    free(text);
    return string;
}

static json_t *read_scalar(tree_reader *reader, hid_t attribute, hid_t type)
{
    if (H5Tget_class(type) == H5T_STRING)
        return H5Tis_variable_str(type) > 0 ? read_text_of_any_size(reader, attribute, type)
                                            : read_text_of_fixed_size(reader, attribute, type);
    if (!is_number(type))
        return refuse(reader, "is neither a string nor a number");
    stored_number number;
    if (H5Aread(attribute, type_in_memory(type), &number) < 0)
        return damaged(reader);
    return json_of_number(reader, type, number);
}

static json_t *read_attribute(tree_reader *reader, hid_t owner, const char *name)
{
    const hid_t attribute = H5Aopen(owner, name, H5P_DEFAULT);
    const hid_t space = H5Aget_space(attribute), type = H5Aget_type(attribute);
    json_t *value = NULL;
    if (space < 0 || type < 0)
        damaged(reader);
    else if (H5Sget_simple_extent_npoints(space) != 1)
        refuse(reader, "is an attribute that does not hold exactly one value");
    else if (spend(reader, ATTRIBUTE_COST))
        value = read_scalar(reader, attribute, type);
    H5Tclose(type);
    H5Sclose(space);
    H5Aclose(attribute);
    return value;
}

static json_t *read_numbers(tree_reader *reader, hid_t dataset, hid_t type, size_t count)
{
    stored_number *numbers = calloc(count + 1, sizeof *numbers);
    if (!numbers)
        return unless_out_of_memory(reader, NULL);
    const bool read =
        H5Dread(dataset, type_in_memory(type), H5S_ALL, H5S_ALL, H5P_DEFAULT, numbers) >= 0;
    json_t *array = read ? json_array() : damaged(reader);
    for (size_t i = 0; array && i < count; i++)
        array = dsv4_with_item(array, json_of_number(reader, type, numbers[i]));
    free(numbers);
    return unless_out_of_memory(reader, array);
}

/* HDF5 unpacks whole chunks, which may be longer than their dataset. */
static hsize_t cost_of_list(hid_t settings, hsize_t count)
{
    hsize_t chunk = 0;
    if (H5Pget_layout(settings) == H5D_CHUNKED)
        H5Pget_chunk(settings, 1, &chunk);
    return chunk > count ? chunk : count;
}

static json_t *read_list(tree_reader *reader, hid_t dataset)
{
    const hid_t space = H5Dget_space(dataset), type = H5Dget_type(dataset);
    const hsize_t count = (hsize_t)H5Sget_simple_extent_npoints(space);
    const hid_t settings = H5Dget_create_plist(dataset);
    json_t *array = NULL;
    if (H5Sget_simple_extent_ndims(space) != 1 || !is_number(type))
        refuse(reader, "is a dataset, but not a list of numbers");
    else if (spend(reader, cost_of_list(settings, count)))
        array = read_numbers(reader, dataset, type, count);
    H5Pclose(settings);
    H5Tclose(type);
    H5Sclose(space);
    return array;
}

/* Even asking for the shape of a virtual dataset can open other files, so this comes first. */
static json_t *read_dataset(tree_reader *reader, hid_t dataset)
{
    const hid_t settings = H5Dget_create_plist(dataset);
    const bool elsewhere =
        H5Pget_layout(settings) == H5D_VIRTUAL || H5Pget_external_count(settings) > 0;
    H5Pclose(settings);
    return elsewhere ? refuse(reader, "keeps its values in another file")
                     : read_list(reader, dataset);
}

static json_t *read_member(tree_reader *reader, hid_t group, const char *name, H5L_type_t link)
{
    if (link != H5L_TYPE_HARD)
        return refuse(reader, link == H5L_TYPE_SOFT ? "is a soft link, which dsv4 does not follow"
                                                    : "is a link to another file");
    if (!spend(reader, MEMBER_COST))
        return NULL;
    const hid_t member = H5Oopen(group, name, H5P_DEFAULT);
    if (member < 0)
        return damaged(reader);
    const H5I_type_t kind = H5Iget_type(member);
    json_t *value = kind == H5I_GROUP     ? read_group(reader, member)
                    : kind == H5I_DATASET ? read_dataset(reader, member)
                                          : refuse(reader, "is neither a group nor a dataset");
    H5Oclose(member);
    return value;
}

typedef struct {
    tree_reader *reader;
    json_t *object;
} group_visit;

static herr_t keep_and_leave(group_visit *visit, const char *name, json_t *value, size_t outer)
{
    if (value && json_object_set_new(visit->object, name, value) != 0)
        refuse(visit->reader, "has a name that is not UTF-8");
    visit->reader->place[outer] = '\0';
    return visit->reader->status == DSV4_OK ? 0 : -1;
}

static herr_t visit_attribute(hid_t owner, const char *name, const H5A_info_t *info, void *context)
{
    (void)info;
    group_visit *visit = context;
    const size_t outer = enter(visit->reader, name);
    return keep_and_leave(visit, name, read_attribute(visit->reader, owner, name), outer);
}

static herr_t visit_member(hid_t group, const char *name, const H5L_info_t *info, void *context)
{
    group_visit *visit = context;
    const size_t outer = enter(visit->reader, name);
    return keep_and_leave(visit, name, read_member(visit->reader, group, name, info->type), outer);
}

static bool is_numbered(json_t *members)
{
    const char *name;
    json_t *member;
    json_object_foreach (members, name, member) {
        if (name[strspn(name, "0123456789")] || !json_is_object(member))
            return false;
    }
    return json_object_size(members) > 0;
}

static int by_number(const void *a, const void *b)
{
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

/* Takes over `members`. */
static json_t *array_of_numbered(json_t *members)
{
    const size_t count = json_object_size(members);
    const char **names = calloc(count, sizeof *names);
    json_t *array = names ? json_array() : NULL;
    if (array) {
        void *at = json_object_iter(members);
        for (size_t i = 0; i < count; i++, at = json_object_iter_next(members, at))
            names[i] = json_object_iter_key(at);
        qsort(names, count, sizeof *names, by_number);
        for (size_t i = 0; i < count; i++)
            array = dsv4_with_item(array, json_incref(json_object_get(members, names[i])));
    }
    free(names);
    json_decref(members);
    return array;
}

static json_t *read_group(tree_reader *reader, hid_t group)
{
    if (reader->depth == MAX_DEPTH)
        return refuse(reader, "is nested too deeply; does a group contain itself?");
    group_visit visit = {reader, json_object()};
    if (!visit.object)
        return unless_out_of_memory(reader, NULL);
    reader->depth++;
    bool read = H5Literate(group, H5_INDEX_NAME, H5_ITER_INC, NULL, visit_member, &visit) >= 0;
    reader->depth--;
    if (read && reader->depth > 0 && is_numbered(visit.object))
        return unless_out_of_memory(reader, array_of_numbered(visit.object));
    read =
        read && H5Aiterate2(group, H5_INDEX_NAME, H5_ITER_INC, NULL, visit_attribute, &visit) >= 0;
    if (read)
        return visit.object;
    json_decref(visit.object);
    return damaged(reader);
}

/* NULL if it is absent or unreadable. */
static json_t *peek_at_attribute(hid_t file, const char *name)
{
    dsv4_error ignored;
    tree_reader reader = {.budget = BUDGET, .err = &ignored};
    return read_attribute(&reader, file, name);
}

static dsv4_status check_format(hid_t file, dsv4_tree_format format, dsv4_error *err)
{
    json_t *name = peek_at_attribute(file, "format");
    json_t *version = peek_at_attribute(file, "format_version");
    dsv4_status status = DSV4_OK;
    if (!json_is_string(name))
        status = DSV4_REFUSE(err, "it is HDF5, but not a %s file", format.name);
    else if (strcmp(json_string_value(name), format.name) != 0)
        status = DSV4_REFUSE(err, "it is a %.60s file, not a %s file", json_string_value(name),
                             format.name);
    else if (json_integer_value(version) < 1)
        status = DSV4_REFUSE(err, "its format_version is missing, or not a positive integer");
    else if (json_integer_value(version) > format.version)
        status = DSV4_REFUSE(err,
                             "it has version %lld of %s, and this dsv4 reads up to %d; use a "
                             "later release",
                             json_integer_value(version), format.name, format.version);
    json_decref(version);
    json_decref(name);
    return status;
}

static dsv4_status open_file(const char *path, hid_t *out, dsv4_error *err)
{
    struct stat info;
    if (stat(path, &info) != 0 || access(path, R_OK) != 0)
        return DSV4_REFUSE(err, "%s", strerror(errno));
    if (!S_ISREG(info.st_mode)) /* opening a pipe would wait for its writer */
        return DSV4_REFUSE(err, "it is %s",
                           S_ISDIR(info.st_mode) ? "a folder" : "not a regular file");
    *out = dsv4_hdf5_open_to_read(path);
    if (*out >= 0 && info.st_size > 0)
        return DSV4_OK;
    H5Fclose(*out);
    return DSV4_REFUSE(err, H5Fis_hdf5(path) > 0 ? "it is cut short or damaged"
                                                 : "it is not an HDF5 file");
}

static dsv4_status read_file(const char *path, dsv4_tree_format format, json_t **out,
                             dsv4_error *err)
{
    hid_t file;
    DSV4_TRY(open_file(path, &file, err));
    tree_reader reader = {.budget = BUDGET, .status = check_format(file, format, err), .err = err};
    if (reader.status == DSV4_OK)
        *out = read_group(&reader, file);
    H5Fclose(file);
    return reader.status;
}

dsv4_status dsv4_tree_file_read(const char *path, dsv4_tree_format format, json_t **out,
                                dsv4_error *err)
{
    *out = NULL;
    const dsv4_status status = read_file(path, format, out, err);
    if (status != DSV4_OK)
        dsv4_error_prefix(err, "cannot read %s", path);
    return status;
}
