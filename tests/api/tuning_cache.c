/* The tuning cache: its keys, its file and its bound. */
#include "tests/scratch.h"
#include "tests/scripted.h"
#include "tune/cache.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define GEMM "gemm m=8 n=8 k=8"
#define HEADING "# libops tuning cache, version 1\n"
#define KEY_OF(line) line " # device=\"first\" isa=portable"
#define CHOICE(line, name) KEY_OF(line) " -> " name " (1.000 us; untuned 2.000 us)\n"

static ops_context_options options;

static ops_tuning_cache *start(ops_tune_mode tune) {
    options = start_script(tune);
    options.isa = "portable";
    open_scripted(&options);
    return options.tuning_cache;
}

static const char *file_with(const char *text) {
    const char *path = scratch_path();
    write_file(path, text);
    return path;
}

static void start_with_file(const char *path, ops_tune_mode tune) {
    start(tune);
    options.tuning_cache = NULL;
    setenv("OPS_TUNE_CACHE", path, 1);
    open_scripted(&options);
    unsetenv("OPS_TUNE_CACHE");
}

TEST(a_saved_choice_is_a_readable_line_and_loads_again) {
    const char *path = scratch_path();
    ops_tuning_cache *cache = start(OPS_TUNE_ON);
    script.seconds[3] = 0.5e-3;
    choice_for(GEMM);
    assert_int_equal(ops_tuning_cache_save(cache, path), OPS_OK);
    assert_string_equal(file_text(path), HEADING KEY_OF(GEMM) " -> scripted.many:3 (500.000 us; "
                                                              "untuned 1000.000 us)\n");
    cache = start(OPS_TUNE_OFF);
    assert_string_equal(choice_for(GEMM), "scripted.many:0");
    assert_int_equal(ops_tuning_cache_load(cache, path), OPS_OK);
    assert_string_equal(choice_for(GEMM), "scripted.many:3");
    assert_int_equal(script.timings, 0);
}

TEST(the_key_holds_all_that_can_change_the_choice) {
    const char *path = file_with(HEADING CHOICE(GEMM, "scripted.many:3"));
    const char *others[] = {"dtype=f16", "y.dtype=f16",  "math=strict", "reproducible=1",
                            "tb=1",      "bias=1",       "act=relu",    "batch=2",
                            "beta=1",    "a.strides=9x1"};
    assert_int_equal(ops_tuning_cache_load(start(OPS_TUNE_OFF), path), OPS_OK);
    for (int i = 0; i < LENGTH(others); i++) {
        char line[64];
        snprintf(line, sizeof line, GEMM " %s", others[i]);
        assert_string_equal(choice_for(line), "scripted.many:0");
    }
    assert_string_equal(choice_for(GEMM), "scripted.many:3");
    ops_set_workspace_limit(context, 1 << 20);
    assert_string_equal(choice_for(GEMM), "scripted.many:0");
    script.model = "second";
    open_scripted(&options);
    assert_string_equal(choice_for(GEMM), "scripted.many:0");
}

TEST(a_cpus_key_holds_its_threads_and_instruction_set) {
    const char *path = scratch_path();
    ops_tuning_cache *cache = start(OPS_TUNE_OFF);
    ops_case *parsed = parse_case(GEMM);
    for (options.threads = 1; options.threads <= 2; options.threads++) {
        ops_context *cpu;
        assert_int_equal(ops_context_create(&options, &cpu), OPS_OK);
        assert_int_equal(ops_tune(cpu, ops_case_args(parsed), 0, NULL), OPS_OK);
        ops_context_destroy(cpu);
    }
    assert_int_equal(ops_tuning_cache_save(cache, path), OPS_OK);
    assert_contains(file_text(path), "\" isa=portable threads=1 -> gemm.");
    assert_contains(file_text(path), "\" isa=portable threads=2 -> gemm.");
    ops_case_destroy(parsed);
}

TEST(a_choice_that_is_no_longer_offered_is_ignored_or_tuned_again) {
    const char *path =
        file_with(HEADING CHOICE(GEMM, "scripted.many:3") CHOICE(GEMM " ta=1", "scripted.gone:1"));
    assert_int_equal(ops_tuning_cache_load(start(OPS_TUNE_OFF), path), OPS_OK);
    script.withdrawn = 3;
    assert_string_equal(choice_for(GEMM), "scripted.many:0");
    assert_string_equal(choice_for(GEMM " ta=1"), "scripted.many:0");

    start_with_file(path, OPS_TUNE_ON);
    script.seconds[2] = 1e-4;
    assert_string_equal(choice_for(GEMM " ta=1"), "scripted.many:2");
    assert_int_equal(count_of(file_text(path), "scripted.gone"), 0);
}

TEST(saving_keeps_other_machines_comments_and_newer_choices) {
    const char *old = file_with(HEADING CHOICE(GEMM, "scripted.many:1"));
    const char *text = HEADING "# for the robots\n" CHOICE(GEMM, "scripted.many:2") GEMM
        " # device=\"second\" isa=neon threads=4 -> gemm.small:1 (1.000 us; untuned 1.000 us)\n";
    const char *path = file_with(text), *link = scratch_path();
    assert_int_equal(chmod(path, 0640) | symlink(path, link), 0);
    ops_tuning_cache *cache = start(OPS_TUNE_ON);
    assert_int_equal(ops_tuning_cache_load(cache, old), OPS_OK);
    choice_for(GEMM " tb=1");
    assert_int_equal(ops_tuning_cache_save(cache, link), OPS_OK);
    assert_memory_equal(file_text(path), text, strlen(text));
    assert_contains(file_text(path), "\n" KEY_OF(GEMM " tb=1") " -> scripted.many:0 (");
    struct stat facts;
    assert_int_equal(stat(path, &facts), 0);
    assert_int_equal(facts.st_mode & 0777, 0640);
}

TEST(a_file_that_an_editor_has_saved_reads_the_same) {
    const char *path =
        file_with("\xEF\xBB\xBF\r\n# libops tuning cache, version 1\r\n\r\n  " KEY_OF(
            GEMM) "\t->  scripted.many:3 (1.000 us; untuned 2.000 us) ");
    assert_int_equal(ops_tuning_cache_load(start(OPS_TUNE_OFF), path), OPS_OK);
    assert_string_equal(choice_for(GEMM), "scripted.many:3");
}

TEST(a_file_that_is_not_understood_fails_no_call_and_is_never_overwritten) {
    const struct {
        const char *text, *message;
        ops_status status;
        size_t sound;
    } files[] = {
        {"my thesis\n", "starts with", OPS_INVALID_ARGUMENT, 0},
        {"# libops tun", "starts with", OPS_INVALID_ARGUMENT, 0},
        {"\xFF\xFE#", "UTF-8", OPS_INVALID_ARGUMENT, 0},
        {"# libops tuning cache, version 2\n" CHOICE(GEMM, "x"), "newer", OPS_UNSUPPORTED, 0},
        {HEADING CHOICE(GEMM " ta=1", "x") KEY_OF(GEMM) " -> scripted.many:1", "line 3 is damaged",
         OPS_INVALID_ARGUMENT, 1},
        {HEADING "\x01\xF0~\n" CHOICE(GEMM " ta=1", "x"), "line 2", OPS_INVALID_ARGUMENT, 1},
    };
    for (int i = 0; i < LENGTH(files); i++) {
        const char *path = file_with(files[i].text);
        ops_tuning_cache *cache = start(OPS_TUNE_OFF);
        assert_int_equal(ops_tuning_cache_load(cache, path), files[i].status);
        assert_contains(ops_last_error(NULL), files[i].message);
        assert_contains(ops_last_error(NULL), path);
        assert_int_equal(ops_tuning_cache_count(cache), files[i].sound);
        assert_int_equal(ops_tuning_cache_save(cache, path), files[i].status);

        start_with_file(path, OPS_TUNE_ON);
        script.seconds[2] = 1e-4;
        assert_string_equal(choice_for(GEMM), "scripted.many:2");
        assert_string_equal(file_text(path), files[i].text);
    }
}

TEST(an_empty_or_missing_file_is_filled) {
    const char *paths[] = {file_with(""), scratch_path()};
    for (int i = 0; i < LENGTH(paths); i++) {
        start_with_file(paths[i], OPS_TUNE_ON);
        choice_for(GEMM);
        assert_contains(file_text(paths[i]), HEADING KEY_OF(GEMM));
    }
}

static ino_t inode_of(const char *path) {
    struct stat facts;
    assert_int_equal(stat(path, &facts), 0);
    return facts.st_ino;
}

TEST(a_new_choice_is_appended_and_only_a_changed_one_rewrites_the_file) {
    const char *path = file_with(HEADING CHOICE(GEMM " tb=1", "scripted.many:3"));
    ino_t first = inode_of(path);
    start_with_file(path, OPS_TUNE_ON);
    choice_for(GEMM);
    assert_contains(file_text(path), "2.000 us)\n" KEY_OF(GEMM) " -> ");
    assert_int_equal(inode_of(path), first);

    ops_case *again = parse_case(GEMM);
    assert_int_equal(ops_tune(context, ops_case_args(again), 0, NULL), OPS_OK);
    assert_int_equal(count_of(file_text(path), " -> "), 2);
    assert_int_not_equal(inode_of(path), first);
    ops_case_destroy(again);
}

TEST(a_file_that_has_changed_since_it_was_read_is_not_appended_to_blindly) {
    const char *path = file_with(HEADING);
    start_with_file(path, OPS_TUNE_ON);
    write_file(path, "my thesis\n");
    choice_for(GEMM);
    assert_string_equal(file_text(path), "my thesis\n");
    write_file(path, HEADING);
    choice_for(GEMM " ta=1");
    assert_int_equal(count_of(file_text(path), " -> "), 2);
    write_file(path, HEADING "# no line end");
    choice_for(GEMM " tb=1");
    assert_contains(file_text(path), "# no line end\n" KEY_OF(GEMM) " -> ");
}

TEST(a_file_that_cannot_be_written_fails_no_call) {
    const char *text = HEADING CHOICE(GEMM, "scripted.many:3");
    const char *read_only = file_with(text), *fifo = scratch_path(), *folder = scratch_path();
    assert_int_equal(chmod(read_only, 0444) | mkfifo(fifo, 0600) | mkdir(folder, 0700), 0);
    char in_missing_folder[256];
    snprintf(in_missing_folder, sizeof in_missing_folder, "%s/none/cache", folder);
    const char *paths[] = {fifo, folder, in_missing_folder, read_only};
    for (int i = 0; i < LENGTH(paths); i++) {
        start_with_file(paths[i], OPS_TUNE_ON);
        script.seconds[2] = 1e-4;
        assert_string_equal(choice_for(GEMM " ta=1"), "scripted.many:2");
        assert_int_equal(ops_tuning_cache_save(ops_context_tuning_cache(context), paths[i]),
                         OPS_IO_ERROR);
    }
    assert_string_equal(choice_for(GEMM), "scripted.many:3");
    assert_string_equal(file_text(read_only), text);
}

TEST(processes_that_tune_at_once_lose_none_of_each_others_choices) {
    enum { PROCESSES = 6, EACH = 10 };
    const char *path = scratch_path();
    start_with_file(path, OPS_TUNE_ON);
    pid_t children[PROCESSES];
    for (int i = 0; i < PROCESSES; i++) {
        if ((children[i] = fork()) != 0)
            continue;
        for (int k = 1; k <= EACH; k++) {
            char line[64];
            snprintf(line, sizeof line, "gemm m=%d n=2 k=%d", i + 1, k);
            choice_for(line);
        }
        _exit(0);
    }
    for (int i = 0; i < PROCESSES; i++)
        assert_int_equal(exit_status_of(children[i]), 0);
    assert_int_equal(count_of(file_text(path), " -> "), PROCESSES * EACH);
    assert_int_equal(count_of(file_text(path), HEADING), 1);
}

TEST(a_file_of_over_64_mebibytes_is_refused_unread_and_never_written) {
    enum { LIMIT = 64 << 20, COMMENT_BYTES = 1024 };
    const char *path = file_with(HEADING);
    ops_tuning_cache *cache = start(OPS_TUNE_ON);
    choice_for(GEMM);
    assert_int_equal(truncate(path, (off_t)1 << 40), 0); /* it takes no room */
    assert_int_equal(ops_tuning_cache_load(cache, path), OPS_UNSUPPORTED);
    assert_contains(ops_last_error(NULL), "(1099511627776 bytes) must not pass 64 MiB");
    assert_int_equal(ops_tuning_cache_save(cache, path), OPS_UNSUPPORTED);

    FILE *file = fopen(path, "w");
    fputs(HEADING, file);
    for (long left; (left = LIMIT - ftell(file)) > 0;)
        fprintf(file, "#%0*d\n", (int)(left < COMMENT_BYTES ? left : COMMENT_BYTES) - 2, 0);
    fclose(file);
    assert_int_equal(ops_tuning_cache_load(start(OPS_TUNE_ON), path), OPS_OK);
    choice_for(GEMM);
    assert_int_equal(ops_tuning_cache_save(options.tuning_cache, path), OPS_UNSUPPORTED);
    struct stat facts;
    assert_true(stat(path, &facts) == 0 && facts.st_size == LIMIT);
}

TEST(a_hundred_thousand_choices_stay_under_the_cap) {
    ops_tuning_cache *cache = start(OPS_TUNE_OFF);
    size_t before = mallinfo2().uordblks;
    char line[256], name[OPS_SOLVER_NAME_SIZE];
    for (int m = 1; m <= 100000; m++) {
        snprintf(line, sizeof line, CHOICE("gemm m=%d n=8 k=8", "scripted.many:3"), m);
        assert_int_equal(remember_choice(cache, line), OPS_OK);
    }
    assert_in_range(mallinfo2().uordblks - before, 0, OPS_TUNING_CACHE_BYTES);
    assert_in_range(ops_tuning_cache_count(cache), 30000, 50000);
    assert_true(recall_choice(cache, KEY_OF("gemm m=100000 n=8 k=8"), name));
    assert_false(recall_choice(cache, KEY_OF("gemm m=1 n=8 k=8"), name));
}
