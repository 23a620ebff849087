#include "cli/program.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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
