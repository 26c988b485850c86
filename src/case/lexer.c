#include "case/lexer.h"

#include <string.h>

typedef struct lexer {
    const char *at;
    char *out;
} lexer;

/* The length of the blank at `at`, or 0. A byte-order mark and a no-break space count as blanks. */
static int blank_length(const char *at) {
    if (*at && strchr(" \t\r\n\v\f", *at))
        return 1;
    return !strncmp(at, "\xC2\xA0", 2) ? 2 : !strncmp(at, "\xEF\xBB\xBF", 3) ? 3 : 0;
}

static void skip_blanks(lexer *l) {
    while (blank_length(l->at))
        l->at += blank_length(l->at);
}

static bool at_end(const lexer *l) {
    return *l->at == '\0' || *l->at == '#';
}

static char *take_word(lexer *l) {
    char *word = l->out;
    while (!at_end(l) && *l->at != '=' && !blank_length(l->at))
        *l->out++ = *l->at++;
    *l->out++ = '\0';
    skip_blanks(l);
    return word;
}

/* Within quotes, \" and \\ stand for the second character. Gives null if the quote stays open. */
static char *take_quoted(lexer *l) {
    char *word = l->out;
    for (l->at++; *l->at != '"'; *l->out++ = *l->at++) {
        if (*l->at == '\0')
            return NULL;
        if (*l->at == '\\' && (l->at[1] == '"' || l->at[1] == '\\'))
            l->at++;
    }
    *l->out++ = '\0';
    l->at++;
    skip_blanks(l);
    return word;
}

static char *lowered(char *word) {
    for (char *c = word; *c; c++)
        if (*c >= 'A' && *c <= 'Z')
            *c += 'a' - 'A';
    return word;
}

static ops_status take_pair(lexer *l, lexed_line *lexed) {
    const char *key = lowered(take_word(l));
    if (!*key || *l->at != '=')
        return INVALID("expected key=value, not \"%.64s\"", *key ? key : "=");
    l->at++;
    skip_blanks(l);
    bool quoted = *l->at == '"';
    char *value = quoted ? take_quoted(l) : take_word(l);
    if (!value)
        return INVALID("the value of %.64s lacks its closing quote", key);
    if (!quoted && (!*value || *l->at == '='))
        return INVALID("%.64s has no value", key);
    lexed->pairs[lexed->pair_count].key = key;
    lexed->pairs[lexed->pair_count++].value = strcmp(key, "name") != 0 ? lowered(value) : value;
    return OPS_OK;
}

ops_status lex_line(const char *line, lexed_line *lexed) {
    lexer l = {line, lexed->text};
    lexed->operator_name = NULL;
    lexed->pair_count = 0;
    skip_blanks(&l);
    if (at_end(&l))
        return OPS_OK;
    if (strnlen(line, OPS_LINE_SIZE) == OPS_LINE_SIZE)
        return INVALID("a case line must be shorter than %d bytes", OPS_LINE_SIZE);
    lexed->operator_name = lowered(take_word(&l));
    if (*l.at == '=')
        return INVALID("a case line starts with its operator, not with a key (%.64s)",
                       lexed->operator_name);
    while (!at_end(&l)) {
        if (lexed->pair_count == MAX_PAIRS)
            return INVALID("a case line must have at most %d keys", MAX_PAIRS);
        TRY(take_pair(&l, lexed));
    }
    return OPS_OK;
}
