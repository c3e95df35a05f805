/* objects.h - the groups, attributes and fixed fields of a NeXus file. A failure is kept by the
 * open file (nexus.h), which reports it later. */
#pragma once
#include <hdf5.h>
#include <pixhist/results.h>

enum {
    NEXUS_MAX_RANK = 4,
};

struct nexus_shape {
    int rank; /* 0 for a scalar. */
    hsize_t size[NEXUS_MAX_RANK];
};

hid_t nexus_type(enum pixhist_type type);

hid_t nexus_group(hid_t parent, const char *name, const char *nx_class);

/* The attribute goes on `object` within `group`; "." is the group itself. */
void nexus_text_attribute(hid_t group, const char *object, const char *name, const char *text);
void nexus_texts_attribute(hid_t group, const char *name, const char *const *texts, size_t count);
void nexus_int_attribute(hid_t group, const char *name, int value);

void nexus_field(hid_t group, const char *name, hid_t type, struct nexus_shape shape,
                 const void *data);
void nexus_uint(hid_t group, const char *name, uint64_t value);
void nexus_real(hid_t group, const char *name, double value);
void nexus_text(hid_t group, const char *name, const char *text);
void nexus_texts(hid_t group, const char *name, const char *const *texts, size_t count);
void nexus_time(hid_t group, const char *name); /* Now, in ISO 8601. */
