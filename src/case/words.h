/* The words that a place in a case line takes, for the message about one that it does not. */
#ifndef OPS_CASE_WORDS_H
#define OPS_CASE_WORDS_H

#include "core/base.h"

enum { MAX_WORDS = 64 };

typedef struct word_list {
    int count;
    const char *words[MAX_WORDS];
} word_list;

static inline void add_word(word_list *list, const char *word) {
    if (list->count < MAX_WORDS)
        list->words[list->count++] = word;
}

typedef struct joined_words {
    char text[OPS_MESSAGE_SIZE];
} joined_words;

/* As "a, b, c", each word once. */
joined_words join_words(const word_list *list);

/* Sets the message to the nearest word, or to all if none is near. `what` is, say, "key". */
void suggest_word(const char *what, const char *typed, const word_list *known);
#define UNKNOWN_WORD(...) (suggest_word(__VA_ARGS__), OPS_INVALID_ARGUMENT)

#endif
