#include "cli/process.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <gradwire.h>
#include <inttypes.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

/* A system has a few thousand terminals, and logging in takes one. */
enum { MOST_TERMINALS = 256 };

static int export_number(const char *name, int value, int overwrite) {
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    return setenv(name, text, overwrite);
}

static int free_port(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int probe = socket(AF_INET, SOCK_STREAM, 0);
    if (probe < 0)
        return -1;
    int failed = bind(probe, (struct sockaddr *)&address, size) ||
                 getsockname(probe, (struct sockaddr *)&address, &size);
    close(probe);
    return failed ? -1 : ntohs(address.sin_port);
}

/* With no settings, the library takes a thread for each core that affinity and quota allow. */
static int usable_cores(void) {
    char **settings = environ, *none[] = {NULL};
    gw_library_info library = {.size = sizeof library};
    environ = none;
    const gw_status status = gw_library_describe(&library);
    environ = settings;
    return status == GW_OK ? library.threads : 1;
}

int export_job_variables(int ranks) {
    uint64_t random;
    int port = free_port();
    if (port < 0 || getrandom(&random, sizeof random, 0) < 0)
        return -1;
    char job[17];
    snprintf(job, sizeof job, "%016" PRIx64, random);
    const int share = usable_cores() / ranks;
    return (isatty(STDERR_FILENO) ? setenv("GRADWIRE_TERMINAL", "1", 1) : 0) |
           setenv("GRADWIRE_JOB", job, 1) | setenv("MASTER_ADDR", "127.0.0.1", 1) |
           export_number("MASTER_PORT", port, 1) | export_number("WORLD_SIZE", ranks, 1) |
           export_number("LOCAL_WORLD_SIZE", ranks, 1) | setenv("PYTHONUNBUFFERED", "1", 0) |
           export_number("OMP_NUM_THREADS", share > 0 ? share : 1, 0);
}

static bool is_file(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISREG(about.st_mode);
}

static bool names_its_interpreter(const char *path) {
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    const bool does = fgetc(file) == '#' && fgetc(file) == '!';
    fclose(file);
    return does;
}

char **program_command(char **words) {
    const char *extension = strrchr(words[0], '.');
    if (!extension || strcmp(extension, ".py") != 0 || !is_file(words[0]))
        return words;
    if (access(words[0], X_OK) == 0 && names_its_interpreter(words[0])) {
        const char *name = words[0];
        return strchr(name, '/') || asprintf(&words[0], "./%s", name) >= 0 ? words : NULL;
    }
    size_t count = 0;
    while (words[count])
        count++;
    char **command = calloc(count + 3, sizeof *command);
    if (command) {
        char *python = getenv("GRADWIRE_PYTHON");
        command[0] = python && *python ? python : "python3";
        command[1] = "--";
        memcpy(command + 2, words, count * sizeof *words);
    }
    return command;
}

/* For a file that exists, the system's own words would mislead. */
static const char *cause_of(const char *program, int error) {
    if ((error != ENOENT && error != EACCES) || !is_file(program))
        return strerror(error);
    if (access(program, X_OK) != 0)
        return "it is not executable. Put its interpreter before it, or chmod +x it";
    if (!strchr(program, '/'))
        return "it is in this folder, which is not on PATH. Put ./ before it";
    return "the interpreter or loader that it names is missing or not executable";
}

int report_start_failure(const char *program, int error) {
    fprintf(stderr, "gradwire: cannot start '%s': %s\n", program, cause_of(program, error));
    return error == ENOENT ? 127 : 126;
}

/* Python needs no terminal to write at once, and its libraries would draw on one. */
static bool is_unbuffered_python(const char *program) {
    const char *chosen = getenv("GRADWIRE_PYTHON"), *unbuffered = getenv("PYTHONUNBUFFERED");
    const char *extension = strrchr(program, '.');
    return unbuffered && *unbuffered &&
           (strncmp(basename(program), "python", strlen("python")) == 0 ||
            (extension && strcmp(extension, ".py") == 0) ||
            (chosen && strcmp(program, chosen) == 0));
}

/* Like pipe(), but C's stdio writes each line to it at once. It is raw, so it changes no byte. */
static bool open_terminal(int ends[2]) {
    const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    ends[0] = posix_openpt(flags);
    if (ends[0] < 0)
        return false;
    const char *name = unlockpt(ends[0]) == 0 ? ptsname(ends[0]) : NULL;
    struct termios mode;
    if (name && tcgetattr(ends[0], &mode) == 0) {
        cfmakeraw(&mode);
        if (tcsetattr(ends[0], TCSANOW, &mode) == 0 &&
            (ends[1] = open(name, O_WRONLY | O_NOCTTY | O_CLOEXEC)) >= 0)
            return true;
    }
    close(ends[0]);
    return false;
}

/* Returns only on failure. Rank 0 alone reads our standard input. */
static void become_rank(int rank, char **command, int out, int err) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    /* Our terminal must bring no colours into a log. */
    if (isatty(out) && !isatty(STDOUT_FILENO) && setenv("TERM", "dumb", 1))
        return;
    if (setpgid(0, 0) || dup2(out, STDOUT_FILENO) < 0 || dup2(err, STDERR_FILENO) < 0 ||
        export_number("RANK", rank, 1) || export_number("LOCAL_RANK", rank, 1) ||
        (rank > 0 && !freopen("/dev/null", "r", stdin)))
        return;
    execvp(command[0], command);
}

pid_t start_rank(int rank, char **command, int outputs[2]) {
    /* `report` closes on exec, or else carries the reason why exec failed. */
    int out[2], err[2], report[2];
    const bool has_terminal =
        rank < MOST_TERMINALS && !is_unbuffered_python(command[0]) && open_terminal(out);
    if ((!has_terminal && pipe2(out, O_CLOEXEC)) || pipe2(err, O_CLOEXEC) ||
        pipe2(report, O_CLOEXEC))
        return -1;
    pid_t parent = getpid(), child = fork();
    if (child < 0)
        return -1;
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() == parent)
            become_rank(rank, command, out[1], err[1]);
        _exit(write(report[1], &errno, sizeof errno) < 0 ? 1 : 127);
    }
    close(out[1]);
    close(err[1]);
    close(report[1]);
    int error;
    ssize_t got = read(report[0], &error, sizeof error);
    close(report[0]);
    if (got == sizeof error) {
        errno = error;
        return -1;
    }
    outputs[0] = out[0];
    outputs[1] = err[0];
    fcntl(out[0], F_SETFL, O_NONBLOCK);
    fcntl(err[0], F_SETFL, O_NONBLOCK);
    return child;
}

/* Returns how many it reaped. waitpid() succeeds only on our own children, so no other is hit. */
static int end_children(void) {
    DIR *processes = opendir("/proc");
    if (!processes)
        return 0;
    int reaped = 0;
    for (struct dirent *entry; (entry = readdir(processes));) {
        pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);
        pid_t state = id > 0 ? waitpid(id, NULL, WNOHANG) : -1;
        if (state == 0 && kill(id, SIGKILL) == 0)
            state = waitpid(id, NULL, 0);
        reaped += state > 0;
    }
    closedir(processes);
    return reaped;
}

void end_descendants(void) {
    while (end_children() > 0) {
    }
}

int exit_status(int wait_status) {
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}
