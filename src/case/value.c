#include "case/value.h"

#include "case/words.h"

#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool parse_integer(const char **text, int64_t *value) {
    char *end;
    errno = 0;
    *value = strtoll(*text, &end, 10);
    bool parsed = end != *text && errno == 0 && *value > -MAX_EXTENT && *value < MAX_EXTENT;
    *text = end;
    return parsed;
}

static bool parse_list(const char *text, size_list *list) {
    list->count = 0;
    if (!strcmp(text, "()"))
        return true;
    while (list->count < OPS_MAX_RANK && parse_integer(&text, &list->at[list->count++])) {
        if (*text != 'x')
            return *text == '\0';
        text++;
    }
    return false;
}

/* The host program's locale may want a decimal comma. */
static locale_t enter_c_locale(void) {
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static void leave_c_locale(locale_t previous) {
    freelocale(uselocale(previous));
}

static bool parse_float(const char *text, float *value) {
    locale_t previous = enter_c_locale();
    char *end;
    errno = 0;
    *value = strtof(text, &end);
    bool overflowed = errno == ERANGE && isinf(*value);
    leave_c_locale(previous);
    return end != text && *end == '\0' && !overflowed;
}

/* The fewest digits that read back as the same number. */
static void format_float(float value, sizes_buffer *buffer) {
    locale_t previous = enter_c_locale();
    for (int digits = 6; digits <= 9; digits++) {
        snprintf(buffer->text, sizeof buffer->text, "%.*g", digits, (double)value);
        if (strtof(buffer->text, NULL) == value)
            break;
    }
    leave_c_locale(previous);
}

static ops_status parse_word(const case_key *key, const char *text, int32_t *value) {
    word_list known = {0};
    for (int i = 0; key->words[i]; i++) {
        if (!*key->words[i])
            continue;
        if (!strcmp(key->words[i], text)) {
            *value = i;
            return OPS_OK;
        }
        add_word(&known, key->words[i]);
    }
    return INVALID("%s (%.64s) must be one of %s", key->name, text, join_words(&known).text);
}

ops_status parse_value(const case_key *key, const char *text, void *record) {
    void *value = (char *)record + key->offset;
    const char *rest = text, *rule = NULL;
    switch (key->type) {
    case KEY_SIZE:
        if (!parse_integer(&rest, value) || *rest || *(int64_t *)value < 0)
            rule = "a whole number from 0 to 2^56";
        break;
    case KEY_INTEGER:
        if (!parse_integer(&rest, value) || *rest)
            rule = "a whole number";
        break;
    case KEY_FLAG:
        *(int32_t *)value = !strcmp(text, "1") || !strcmp(text, "true");
        if (!*(int32_t *)value && strcmp(text, "0") != 0 && strcmp(text, "false") != 0)
            rule = "0 or 1";
        break;
    case KEY_FLOAT:
        if (!parse_float(text, value))
            rule = "a number such as 0.5 that fits f32";
        break;
    case KEY_LIST:
        if (!parse_list(text, value))
            rule = "up to 8 whole numbers joined by x";
        break;
    case KEY_WORD: return parse_word(key, text, value);
    }
    return rule ? INVALID("%s (%.64s) must be %s", key->name, text, rule) : OPS_OK;
}

sizes_buffer value_text(const case_key *key, const void *record) {
    const void *value = (const char *)record + key->offset;
    const size_list *list = value;
    sizes_buffer buffer = {""};
    switch (key->type) {
    case KEY_SIZE:
    case KEY_INTEGER: return sizes_text(1, value);
    case KEY_LIST: return sizes_text(list->count, list->at);
    case KEY_FLAG: buffer.text[0] = *(const int32_t *)value ? '1' : '0'; break;
    case KEY_FLOAT: format_float(*(const float *)value, &buffer); break;
    case KEY_WORD:
        snprintf(buffer.text, sizeof buffer.text, "%s", key->words[*(const int32_t *)value]);
        break;
    }
    return buffer;
}

void apply_fallbacks(const case_key *keys, int count, void *record) {
    for (int i = 0; i < count; i++)
        if (keys[i].fallback)
            parse_value(&keys[i], keys[i].fallback, record);
}
