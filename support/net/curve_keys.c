#include "support/net/curve_keys.h"

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <zmq.h>

enum {
    MAX_FILE_BYTES = 4096,
};

static const char BYTE_ORDER_MARK[] = "\xef\xbb\xbf";

static bool parse_key(struct key *key, const char *text, size_t length)
{
    if (length != KEY_CHARACTERS) {
        return false;
    }
    struct key parsed = {{0}};
    memcpy(parsed.z85, text, length);
    uint8_t bytes[KEY_BYTES];
    char again[sizeof(parsed.z85)];
    /* The round trip catches the foreign characters that libzmq's decoder lets through. */
    if (!zmq_z85_decode(bytes, parsed.z85) || !zmq_z85_encode(again, bytes, sizeof(bytes)) ||
        strcmp(again, parsed.z85) != 0) {
        return false;
    }
    *key = parsed;
    return true;
}

static int parse_file(struct key *key, char *text, const char *path, struct error *error)
{
    if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0) {
        text += strlen(BYTE_ORDER_MARK);
    }
    unsigned n_keys = 0;
    for (const char *line; (line = strsep(&text, "\r\n"));) {
        line += strspn(line, " \t");
        const size_t length = strcspn(line, " \t");
        const char *rest = line + length + strspn(line + length, " \t");
        if ((!*rest || *rest == '#') && parse_key(key, line, length)) {
            n_keys++;
        } else if (*line && *line != '#') {
            return error_set(error, EINVAL,
                             "%s has a line that is neither a key (%d characters of Z85, as from "
                             "`pixhist keygen`) nor a # comment",
                             path, KEY_CHARACTERS);
        }
    }
    return n_keys == 1 ? 0 : error_set(error, EINVAL, "%s holds %u keys, not one", path, n_keys);
}

int key_read_file(struct key *key, const char *path, struct error *error)
{
    FILE *file = fopen(path, "re");
    if (!file) {
        return error_set(error, errno, "cannot open the key file %s: %s", path, strerror(errno));
    }
    char text[MAX_FILE_BYTES + 2] = "";
    const size_t bytes = fread(text, 1, MAX_FILE_BYTES + 1, file);
    const int errnum = ferror(file) ? errno : 0;
    fclose(file);
    if (errnum) {
        return error_set(error, errnum, "cannot read the key file %s: %s", path, strerror(errnum));
    }
    if (bytes > MAX_FILE_BYTES) {
        return error_set(error, EINVAL, "%s is no key file: it is over %d bytes", path,
                         MAX_FILE_BYTES);
    }
    if (strlen(text) != bytes) {
        return error_set(error, EINVAL, "%s is binary or UTF-16: save the key as UTF-8 text", path);
    }
    return parse_file(key, text, path, error);
}

/* '/' and '.' are Z85 characters, so a path of 40 characters can look like a key. If such a file
 * exists, the text is a path. So is any NAME.pub, so that a missing file is reported as missing. */
static bool names_a_file(const char *text)
{
    const char *extension = strrchr(text, '.');
    return access(text, F_OK) == 0 || (extension && strcmp(extension, ".pub") == 0);
}

bool key_is_literal(const char *text)
{
    struct key key;
    return parse_key(&key, text, strlen(text)) && !names_a_file(text);
}

int key_read_public(struct key *key, const char *text, struct error *error)
{
    if (names_a_file(text)) {
        return key_read_file(key, text, error);
    }
    if (!parse_key(key, text, strlen(text))) {
        return error_set(error, EINVAL, "'%s' is neither a key file nor %d characters of Z85", text,
                         KEY_CHARACTERS);
    }
    return 0;
}

int key_derive_public(struct key *public_key, const struct key *secret, struct error *error)
{
    if (zmq_curve_public(public_key->z85, secret->z85)) {
        return error_set(error, errno, "cannot derive a public key: %s", zmq_strerror(errno));
    }
    return 0;
}

int key_generate(struct key *public_key, struct key *secret, struct error *error)
{
    if (zmq_curve_keypair(public_key->z85, secret->z85)) {
        return error_set(error, errno, "cannot make a key pair: %s", zmq_strerror(errno));
    }
    return 0;
}
