/* The parent puts a job on the desk and sends a byte; the child fills in the result and sends one
 * back. The child is a new run of the program, since threads and CUDA do not survive a fork. */
#include "check/worker.h"

#include "check/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { TICK_MILLISECONDS = 50 };

typedef struct desk {
    job job;
    result result;
    char title[TEXT_SIZE];
    _Atomic unsigned crossings; /* odd while the child is inside the backend */
} desk;

static desk *map_desk(int memory) {
    void *map = mmap(NULL, sizeof(desk), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    return map == MAP_FAILED ? NULL : map;
}

static bool ring(int socket) {
    return send(socket, "", 1, MSG_NOSIGNAL) == 1;
}

static bool was_rung(int socket) {
    return TEMP_FAILURE_RETRY(read(socket, &(char){0}, 1)) == 1;
}

int worker_serve(const options *o) {
    char *rest;
    int socket = (int)strtol(o->worker, &rest, 10);
    desk *d = *rest == ',' ? map_desk((int)strtol(rest + 1, NULL, 10)) : NULL;
    if (!d)
        return EXIT_USAGE;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0}); /* shrinking a crash repeats it many times */
    dup2(STDERR_FILENO, STDOUT_FILENO);          /* what a backend prints stays out of the report */

    subject s;
    bool open = subject_open(&s, o, &d->crossings);
    if (open)
        subject_title(&s, d->title);
    else
        conclude(&d->result, OUTCOME_ERROR);
    while (ring(socket) && open && was_rung(socket)) {
        job j = d->job;
        run_trial(&s, &j, &d->result);
    }
    subject_close(&s);
    return 0;
}

static int end_child(worker *w) {
    int status = 0;
    kill(w->child, SIGKILL);
    waitpid(w->child, &status, 0);
    close(w->socket);
    w->child = 0;
    return status;
}

static void explain_death(worker *w, result *r) {
    siginfo_t info; /* the socket closes a moment before the exit status is there */
    waitid(P_PID, (id_t)w->child, &info, WEXITED | WNOWAIT);
    int status = end_child(w);
    const char *when = w->desk->crossings % 2 ? "" : ", after the backend had returned";
    if (!WIFSIGNALED(status))
        set_failure("the process exited with status %d%s", WEXITSTATUS(status), when);
    else if (WTERMSIG(status) == SIGSEGV && (r->set == SET_END || r->set == SET_START))
        set_failure("segmentation fault, with an inaccessible page at the %s of each tensor",
                    set_names[r->set]);
    else
        set_failure("%s (signal %d)%s", strsignal(WTERMSIG(status)), WTERMSIG(status), when);
    conclude(r, OUTCOME_CRASH);
}

/* Counts ticks rather than reading a clock, so that suspending the run is no time-out. */
static result await_child(worker *w, bool any_wait_counts) {
    struct pollfd watched = {.fd = w->socket, .events = POLLIN};
    unsigned call = 0;
    double waited = 0;
    while (waited <= w->options->time_limit && poll(&watched, 1, TICK_MILLISECONDS) <= 0) {
        unsigned now = w->desk->crossings;
        waited = any_wait_counts || (now == call && now % 2) ? waited + TICK_MILLISECONDS / 1e3 : 0;
        call = now;
    }
    result r = w->desk->result;
    if (!watched.revents) {
        end_child(w);
        set_failure("a call took more than %g s", w->options->time_limit);
        conclude(&r, OUTCOME_TIMEOUT);
    } else if (!was_rung(w->socket)) {
        explain_death(w, &r);
    }
    return r;
}

static bool spawn_child(worker *w) {
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) != 0)
        return FAILED("cannot make a socket for the child process: %s", strerror(errno));
    w->socket = sockets[0];
    fcntl(w->socket, F_SETFD, FD_CLOEXEC);

    size_t count = 0;
    while (w->options->command[count])
        count++;
    char channel[LABEL_SIZE] = "", **command = must_allocate(count + 2, sizeof *command);
    APPEND(channel, "--worker=%d,%d", sockets[1], w->memory);
    memcpy(command + 1, w->options->command, count * sizeof *command);
    command[0] = command[1], command[1] = channel;
    int error = posix_spawn(&w->child, "/proc/self/exe", NULL, NULL, command, environ);
    free(command);
    close(sockets[1]);
    if (!error)
        return true;
    close(w->socket);
    w->child = 0;
    return FAILED("cannot start the child process: %s", strerror(error));
}

static result start_child(worker *w) {
    result r = w->desk->result = (result){0};
    w->desk->crossings = 0;
    w->desk->job.sets = 0;
    if (spawn_child(w))
        r = await_child(w, false);
    else
        conclude(&r, OUTCOME_ERROR);
    if (r.outcome != OUTCOME_PASS && w->child)
        end_child(w);
    return r;
}

bool worker_open(worker *w, const options *o, outcome *why) {
    *w = (worker){.options = o, .memory = memfd_create("ops-check", 0)};
    *why = OUTCOME_ERROR;
    if (w->memory < 0 || ftruncate(w->memory, sizeof(desk)) != 0 ||
        !(w->desk = map_desk(w->memory)))
        return FAILED("cannot share memory with a child process: %s", strerror(errno));
    result r = start_child(w);
    *why = r.outcome;
    memcpy(w->title, w->desk->title, sizeof w->title);
    return r.outcome == OUTCOME_PASS ||
           FAILED("%s%s", is_fault(r.outcome) ? "while opening the backend: " : "", r.message);
}

void worker_close(worker *w) {
    if (w->child) { /* it gets the time limit to close the backend in */
        shutdown(w->socket, SHUT_WR);
        await_child(w, true);
    }
    if (w->desk)
        munmap(w->desk, sizeof(desk));
    close(w->memory);
}

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static result run_once(worker *w, const job *j) {
    result r = w->child ? (result){0} : start_child(w);
    if (!w->child)
        return r;
    double start = seconds_now();
    w->desk->job = *j;
    w->desk->result = r;
    ring(w->socket);
    r = await_child(w, false);
    r.seconds = seconds_now() - start;
    /* A fault other than a wrong value may have damaged the process, or the GPU's context. An error
     * may come from such damage, and would then meet every later case. */
    if (w->child && (r.outcome == OUTCOME_ERROR || (r.outcome == OUTCOME_FAIL && !r.is_only_wrong)))
        end_child(w);
    return r;
}

result worker_run(worker *w, const job *j) {
    bool has_history = w->child && w->desk->job.sets;
    result r = run_once(w, j);
    if (r.outcome == OUTCOME_CRASH && has_history && run_once(w, j).outcome != OUTCOME_CRASH)
        APPEND(r.message, "; not in a new process, so an earlier case may have damaged memory");
    return r;
}
