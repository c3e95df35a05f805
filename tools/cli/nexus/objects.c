#include "tools/cli/nexus/objects.h"

#include <time.h>

hid_t nexus_type(enum pixhist_type type)
{
    switch (type) {
    case PIXHIST_U8:
        return H5T_STD_U8LE;
    case PIXHIST_U16:
        return H5T_STD_U16LE;
    case PIXHIST_U32:
        return H5T_STD_U32LE;
    case PIXHIST_U64:
        return H5T_STD_U64LE;
    case PIXHIST_F32:
        return H5T_IEEE_F32LE;
    default:
        return H5T_IEEE_F64LE;
    }
}

static hid_t text_type(void)
{
    const hid_t type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, H5T_VARIABLE);
    H5Tset_cset(type, H5T_CSET_UTF8);
    return type;
}

static void attribute(hid_t group, const char *object, const char *name, hid_t type,
                      struct nexus_shape shape, const void *data)
{
    const hid_t space = H5Screate_simple(shape.rank, shape.size, NULL);
    const hid_t created =
        H5Acreate_by_name(group, object, name, type, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    H5Awrite(created, type, data);
    H5Aclose(created);
    H5Sclose(space);
}

void nexus_text_attribute(hid_t group, const char *object, const char *name, const char *text)
{
    const hid_t type = text_type();
    attribute(group, object, name, type, (struct nexus_shape){0}, &text);
    H5Tclose(type);
}

void nexus_texts_attribute(hid_t group, const char *name, const char *const *texts, size_t count)
{
    const hid_t type = text_type();
    attribute(group, ".", name, type, (struct nexus_shape){1, {count}}, texts);
    H5Tclose(type);
}

void nexus_int_attribute(hid_t group, const char *name, int value)
{
    attribute(group, ".", name, H5T_NATIVE_INT, (struct nexus_shape){0}, &value);
}

hid_t nexus_group(hid_t parent, const char *name, const char *nx_class)
{
    const hid_t group = H5Gcreate2(parent, name, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    nexus_text_attribute(group, ".", "NX_class", nx_class);
    return group;
}

void nexus_field(hid_t group, const char *name, hid_t type, struct nexus_shape shape,
                 const void *data)
{
    const hid_t space = H5Screate_simple(shape.rank, shape.size, NULL);
    const hid_t field = H5Dcreate2(group, name, type, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    H5Dwrite(field, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data);
    H5Dclose(field);
    H5Sclose(space);
}

void nexus_uint(hid_t group, const char *name, uint64_t value)
{
    nexus_field(group, name, H5T_NATIVE_UINT64, (struct nexus_shape){0}, &value);
}

void nexus_real(hid_t group, const char *name, double value)
{
    nexus_field(group, name, H5T_NATIVE_DOUBLE, (struct nexus_shape){0}, &value);
}

void nexus_text(hid_t group, const char *name, const char *text)
{
    const hid_t type = text_type();
    nexus_field(group, name, type, (struct nexus_shape){0}, &text);
    H5Tclose(type);
}

void nexus_texts(hid_t group, const char *name, const char *const *texts, size_t count)
{
    const hid_t type = text_type();
    nexus_field(group, name, type, (struct nexus_shape){1, {count}}, texts);
    H5Tclose(type);
}

void nexus_time(hid_t group, const char *name)
{
    char text[sizeof("2000-01-01T00:00:00Z")];
    struct tm parts;
    strftime(text, sizeof(text), "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &parts));
    nexus_text(group, name, text);
}
