/* Other people's text, as JSON, XML and a shell take it. In text that is not UTF-8, the first two
 * get a question mark for each byte beyond ASCII. */
#ifndef OPS_CHECK_TEXT_H
#define OPS_CHECK_TEXT_H

#include <jansson.h>
#include <stdio.h>

json_t *json_of_text(const char *text);
void put_xml(FILE *to, const char *text);

/* Appends a blank and one word of a command. */
void append_word(char *command, size_t size, const char *word);

#endif
