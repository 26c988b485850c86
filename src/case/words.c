#include "case/words.h"

#include <stdio.h>
#include <string.h>

joined_words join_words(const word_list *list) {
    joined_words all = {""};
    for (int i = 0; i < list->count; i++) {
        int first = 0;
        while (strcmp(list->words[first], list->words[i]) != 0)
            first++;
        size_t used = strlen(all.text);
        if (first == i)
            snprintf(all.text + used, sizeof all.text - used, "%s%s", i ? ", " : "",
                     list->words[i]);
    }
    return all;
}

/* Edit distance, of the first characters only. */
static int distance_between(const char *a, const char *b) {
    enum { LONGEST = 32 };
    int row[LONGEST + 1], length = (int)strnlen(b, LONGEST);
    for (int j = 0; j <= length; j++)
        row[j] = j;
    for (int i = 0; a[i] && i < LONGEST; i++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= length; j++) {
            int replaced = diagonal + (a[i] != b[j - 1]);
            diagonal = row[j];
            row[j] = (int)min64(replaced, min64(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

/* One word that starts the other, as "pad" does "padding", is as near as a single slip. */
static int slips_between(const char *typed, const char *word) {
    size_t shorter = (size_t)min64((int64_t)strlen(word), (int64_t)strlen(typed));
    return shorter > 2 && !strncmp(word, typed, shorter) ? 1 : distance_between(typed, word);
}

void suggest_word(const char *what, const char *typed, const word_list *known) {
    enum { MOST_SLIPS = 3 };
    const char *nearest = NULL;
    int fewest = (int)min64((int64_t)strlen(typed) / 2, MOST_SLIPS) + 1;
    for (int i = 0; i < known->count; i++) {
        int slips = slips_between(typed, known->words[i]);
        if (slips < fewest)
            nearest = known->words[i], fewest = slips;
    }
    if (nearest)
        set_error("unknown %s \"%.64s\"; did you mean %s?", what, typed, nearest);
    else
        set_error("unknown %s \"%.64s\"; the %ss are %s", what, typed, what,
                  join_words(known).text);
}
