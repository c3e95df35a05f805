/* curve_keys.h - CURVE keys, kept as the 40 characters of their Z85 text.
 * A key file holds one key on a line of its own. A byte-order mark, any line ending, blank lines
 * and spaces are fine, and so are comments: lines that start with '#' and are not a key.
 * No error quotes a file's contents, since they may be secret. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "support/error.h"
#include "support/string_list.h"

enum {
    KEY_CHARACTERS = 40,
    KEY_BYTES = 32,
};

struct key {
    char z85[KEY_CHARACTERS + 1]; /* As zmq_setsockopt() takes it, with the terminator. */
};

/* Who may connect to a socket. CURVE is on if there is a key_file. */
struct security {
    const char *key_file;
    struct string_list allowed_keys; /* As given: keys, or files that hold one. */

    uint8_t secret_key[KEY_BYTES];
    uint8_t (*client_keys)[KEY_BYTES]; /* One for each of allowed_keys. */
};

/* Whether key_read_public() would take the text as a key rather than as a path. */
bool key_is_literal(const char *text);

/* All return 0 or a negative errno. */
int key_read_file(struct key *key, const char *path, struct error *error);

/* A public key: `text` is the key itself, or else the path of a key file. */
int key_read_public(struct key *key, const char *text, struct error *error);

int key_derive_public(struct key *public_key, const struct key *secret, struct error *error);
int key_generate(struct key *public_key, struct key *secret, struct error *error);
