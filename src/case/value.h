/* The values of keys, to and from text. */
#ifndef OPS_CASE_VALUE_H
#define OPS_CASE_VALUE_H

#include "case/syntax.h"

/* `text` is in lower case; `record` is the struct that the key's offset points into. */
ops_status parse_value(const case_key *key, const char *text, void *record);
sizes_buffer value_text(const case_key *key, const void *record);

/* Sets every key that has a default to it. */
void apply_fallbacks(const case_key *keys, int count, void *record);

#endif
