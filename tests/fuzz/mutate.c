/* Runs a target on its seeds, which it must take, and on seeded changes of them. A file of seeds
 * has one on each line, with \n and \xNN as escapes. */
#include "harness/instance.h"
#include "harness/lines.h"
#include "tests/fuzz/input.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MUTANTS = 2000, MAX_INPUT = 2048, MAX_SEEDS = 64, LONGEST_INSERT = 24 };

typedef struct input {
    size_t size;
    uint8_t bytes[MAX_INPUT];
} input;

static input seeds[MAX_SEEDS], current;
static size_t seed_count;

static void show_input(int signal_number) {
    (void)signal_number;
    (void)!write(STDOUT_FILENO, current.bytes, current.size);
}

static bool add_seed(void *state, const char *line, const char *place) {
    (void)state, (void)place;
    PROPERTY(seed_count < MAX_SEEDS && strlen(line) < MAX_INPUT);
    for (current.size = 0; *line; current.size++) {
        bool hex = !strncmp(line, "\\x", 2), end = !strncmp(line, "\\n", 2);
        current.bytes[current.size] =
            (uint8_t)(hex   ? strtol((char[]){line[2], line[3], 0}, NULL, 16)
                      : end ? '\n'
                            : *line);
        line += hex ? 4 : end ? 2 : 1;
    }
    seeds[seed_count++] = current;
    return try_input(current.bytes, current.size) || FAILED("the seed is refused");
}

/* Replaces a few bytes with none, with a random one, with a number, or with part of a seed. */
static void mutate(uint64_t *random) {
    static const char *const numbers[] = {"0", "-1", "65536", "2147483647", "4611686018427387904"};
    const input *donor = &seeds[next_random(random) % seed_count];
    size_t from = next_random(random) % donor->size, at = next_random(random) % (current.size + 1);
    size_t removed = next_random(random) % 3, added = 0;
    uint8_t byte = (uint8_t)next_random(random);
    const void *piece = &byte;
    switch (next_random(random) % 4) {
    case 0: added = 1; break;
    case 1: added = strlen(piece = numbers[byte % 5]); break;
    case 2:
        piece = donor->bytes + from, added = byte % LONGEST_INSERT % (donor->size - from);
        break;
    default: break;
    }
    if (at + removed > current.size || current.size + added > MAX_INPUT)
        return;
    memmove(current.bytes + at + added, current.bytes + at + removed, current.size - at - removed);
    memcpy(current.bytes + at, piece, added);
    current.size += added - removed;
}

int main(int argc, char **argv) {
    signal(SIGABRT, show_input);
    if (argc != 2 || !read_lines(argv[1], add_seed, NULL)) {
        puts(argc == 2 ? failure() : "the argument is a file of seeds");
        return EXIT_FAILURE;
    }
    uint64_t random = 1;
    int taken = 0;
    for (int i = 0; i < MUTANTS; i++) {
        current = seeds[(size_t)i % seed_count];
        for (int changes = 0; changes <= i % 3; changes++)
            mutate(&random);
        taken += try_input(current.bytes, current.size);
    }
    printf("%d of %d inputs were taken\n", taken, MUTANTS);
    return taken > 0 && taken < MUTANTS ? EXIT_SUCCESS : EXIT_FAILURE;
}
