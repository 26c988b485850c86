#include "check/text.h"

#include "check/job.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

json_t *json_of_text(const char *text) {
    json_t *made = json_string(text);
    if (made)
        return made;
    char *plain = must_allocate(strlen(text) + 1, 1);
    for (size_t i = 0; text[i]; i++)
        plain[i] = isascii(text[i]) ? text[i] : '?';
    made = json_string(plain);
    free(plain);
    return made;
}

void put_xml(FILE *to, const char *text) {
    json_t *valid = json_of_text(text);
    for (const char *c = json_string_value(valid); *c; c++) {
        if (strchr("<>&\"", *c))
            fprintf(to, "&#%d;", *c);
        else /* XML has no way to spell most control characters */
            fputc((unsigned char)*c < ' ' && !strchr("\t\n", *c) ? '?' : *c, to);
    }
    json_decref(valid);
}

void append_word(char *command, size_t size, const char *word) {
    bool plain = *word;
    for (const char *c = word; *c; c++)
        plain &= isalnum((unsigned char)*c) || strchr("_-+./:,=", *c);
    append_text(command, size, "%s%s", *command ? " " : "", plain ? "" : "'");
    for (const char *c = word; *c; c++)
        append_text(command, size, *c == '\'' ? "%c\\''" : "%c", *c);
    append_text(command, size, "%s", plain ? "" : "'");
}
