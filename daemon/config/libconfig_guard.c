#include "daemon/config/libconfig_guard.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"

enum {
    MAX_NAMES = 1000, /* libconfig takes quadratic time over the names in a group. */
    MAX_DEPTH = 8,
};

struct output {
    struct guarded_text *guarded;
    FILE *stream;
    unsigned line, n_names, depth;
    bool comma_pending;
    struct error *error;
};

struct input {
    const char *at, *end;
    const char *name;
    unsigned line;
};

static int guard_input(struct output *out, struct span text, const char *name);

static int refuse(struct output *out, const struct input *in, const char *fault)
{
    return error_set(out->error, EINVAL, "%s:%u: %s", in->name, in->line, fault);
}

static bool looking_at(const struct input *in, const char *text)
{
    return (size_t)(in->end - in->at) >= strlen(text) && memcmp(in->at, text, strlen(text)) == 0;
}

static bool at_line_end(const struct input *in)
{
    return in->at == in->end || *in->at == '\n' || *in->at == '\r';
}

/* Drops a byte, but keeps the lines of the output in step with those of the input. */
static void skip(struct output *out, struct input *in)
{
    if (at_line_end(in) && !looking_at(in, "\r\n")) {
        fputc('\n', out->stream);
        in->line++;
        out->line++;
    }
    in->at++;
}

static int skip_block_comment(struct output *out, struct input *in)
{
    const char *close = memmem(in->at + 2, (size_t)(in->end - in->at - 2), "*/", 2);
    if (!close) {
        return refuse(out, in, "this /* comment is never closed with */");
    }
    while (in->at < close + 2) {
        skip(out, in);
    }
    fputc(' ', out->stream);
    return 0;
}

/* The span includes the quotes. */
static int take_string(struct output *out, struct input *in, struct span *string)
{
    string->start = in->at++;
    for (bool escaped = false; !at_line_end(in); in->at++) {
        if (*in->at == '"' && !escaped) {
            string->end = ++in->at;
            return 0;
        }
        escaped = *in->at == '\\' && !escaped;
    }
    return refuse(out, in, "this line has a quote that is not closed");
}

static int copy_string(struct output *out, struct input *in)
{
    struct span string = {0};
    const int result = take_string(out, in, &string);
    if (result == 0) {
        fwrite(string.start, 1, span_bytes(string), out->stream);
    }
    return result;
}

static struct span take_word(struct input *in)
{
    const char *start = in->at;
    while (in->at < in->end && (isalnum((unsigned char)*in->at) || strchr("+-._", *in->at))) {
        in->at++;
    }
    return (struct span){start, in->at};
}

/* An integer too long for 64 bits is passed on as a real number, so that the range check refuses it
 * and names the setting. */
static bool write_number(FILE *stream, char *word)
{
    size_t length = strlen(word);
    while (word[length - 1] == 'L') {
        word[--length] = '\0';
    }
    char *end;
    errno = 0;
    const long long integer = strtoll(word, &end, strpbrk(word, "xX") ? 16 : 10);
    if (!*end && !errno) {
        return fprintf(stream, " %lldL ", integer);
    }
    const double real = strtod(word, &end);
    return !*end && isfinite(real) && fprintf(stream, " %.17e ", real);
}

static int copy_number(struct output *out, struct input *in)
{
    const struct span span = take_word(in);
    char word[64];
    snprintf(word, sizeof(word), "%.*s", (int)MIN(span_bytes(span), sizeof(word) - 1), span.start);
    if (span_bytes(span) >= sizeof(word) || !write_number(out->stream, word)) {
        return error_set(out->error, EINVAL,
                         "%s:%u: %s is not a number; a number has no unit, and text needs quotes",
                         in->name, in->line, word);
    }
    return 0;
}

static int copy_name(struct output *out, struct input *in)
{
    const struct span name = take_word(in);
    if (++out->n_names > MAX_NAMES) {
        return refuse(out, in, "there are far more names here than there are settings");
    }
    fwrite(name.start, 1, span_bytes(name), out->stream);
    return 0;
}

static int copy_mark(struct output *out, struct input *in)
{
    const char mark = *in->at++;
    if (strchr("{[(", mark) && ++out->depth > MAX_DEPTH) {
        return refuse(out, in, "brackets are nested too deeply");
    }
    out->depth -= strchr("}])", mark) && out->depth > 0;
    if (mark == ',') {
        out->comma_pending = true;
    } else {
        fputc(mark == '@' ? '?' : mark, out->stream);
    }
    return 0;
}

static void add_origin(struct output *out, const char *file, unsigned line)
{
    struct guarded_text *guarded = out->guarded;
    fputc('\n', out->stream);
    guarded->origins[guarded->n_origins++] = (struct origin){++out->line, file, line};
}

static int splice(struct output *out, const struct input *in, const char *path)
{
    char *text;
    size_t bytes;
    int result = text_file_read(&text, &bytes, path, GUARD_MAX_MIB, out->error);
    if (result) {
        return error_set(out->error, -result, "%s:%u: @include: %s", in->name, in->line,
                         out->error->text);
    }
    result = guard_input(out, (struct span){text, text + bytes}, path);
    free(text);
    add_origin(out, in->name, in->line);
    return result;
}

static int include(struct output *out, struct input *in)
{
    struct guarded_text *guarded = out->guarded;
    in->at += strlen("@include");
    while (looking_at(in, " ") || looking_at(in, "\t")) {
        in->at++;
    }
    struct span quoted = {0};
    if (!looking_at(in, "\"") || take_string(out, in, &quoted)) {
        return refuse(out, in, "@include needs a file name in quotes");
    }
    if (guarded->n_includes == GUARD_MAX_INCLUDES) {
        return refuse(out, in, "@include: more than 16 files; does one include itself?");
    }
    char *sources = strndup(quoted.start + 1, span_bytes(quoted) - 2);
    char *path = sources ? text_file_resolve(sources, in->name) : NULL;
    free(sources);
    if (!path) {
        return error_set(out->error, ENOMEM, "no memory to read %s", in->name);
    }
    guarded->includes[guarded->n_includes++] = path;
    return splice(out, in, path);
}

static int copy_token(struct output *out, struct input *in)
{
    const unsigned char first = (unsigned char)*in->at;
    if (out->comma_pending && first != ']' && first != ')') {
        fputc(',', out->stream);
    }
    out->comma_pending = false;
    if (first == '"') {
        return copy_string(out, in);
    }
    if (isdigit(first) || strchr("+-.", first)) {
        return copy_number(out, in);
    }
    if (isalpha(first)) {
        return copy_name(out, in);
    }
    if (first > 127) {
        return refuse(out, in, "a character outside ASCII, such as a curly quote, is out of place");
    }
    return looking_at(in, "@include") ? include(out, in) : copy_mark(out, in);
}

static int guard_input(struct output *out, struct span text, const char *name)
{
    int result = text_file_body(&text, name, out->error);
    struct input in = {text.start, text.end, name, 1};
    add_origin(out, name, 1);
    while (result == 0 && in.at < in.end) {
        if (isspace((unsigned char)*in.at)) {
            fputc(' ', out->stream);
            skip(out, &in);
        } else if (looking_at(&in, NO_BREAK_SPACE)) {
            fputc(' ', out->stream);
            in.at += strlen(NO_BREAK_SPACE);
        } else if (looking_at(&in, "#") || looking_at(&in, "//")) {
            while (!at_line_end(&in)) {
                in.at++;
            }
        } else {
            result = looking_at(&in, "/*") ? skip_block_comment(out, &in) : copy_token(out, &in);
        }
    }
    return result;
}

int libconfig_guard_text(struct guarded_text *guarded, struct span text, const char *name,
                         struct error *error)
{
    *guarded = (struct guarded_text){0};
    struct output out = {.guarded = guarded, .line = 1, .error = error};
    out.stream = open_memstream(&guarded->text, &guarded->bytes);
    const int result = out.stream ? guard_input(&out, text, name) : 0;
    if (!out.stream || (ferror(out.stream) | fclose(out.stream))) {
        return error_set(error, ENOMEM, "no memory to read %s", name);
    }
    return result;
}

void libconfig_guard_clear(struct guarded_text *guarded)
{
    free(guarded->text);
    for (size_t i = 0; i < guarded->n_includes; i++) {
        free(guarded->includes[i]);
    }
}

struct origin libconfig_guard_origin(const struct guarded_text *guarded, unsigned line)
{
    size_t i = guarded->n_origins - 1;
    while (i > 0 && guarded->origins[i].first > line) {
        i--;
    }
    struct origin origin = guarded->origins[i];
    origin.line += MAX(line, origin.first) - origin.first;
    return origin;
}
