/* gradwire checkpoint: shows, verifies and exports a saved checkpoint. */
#include "cli/checkpoint.h"
#include "cli/commands.h"

#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
    "Usage: gradwire checkpoint show FOLDER         list its tensors and values\n"
    "       gradwire checkpoint verify FOLDER       read all of it, and check every checksum\n"
    "       gradwire checkpoint export FOLDER OUT   write its weights for from_pretrained\n"
    "FOLDER may also be a plain safetensors file, an index of several, or the folder of one.\n"
    "  --json                 print the result as JSON\n"
    "  --dtype TYPE           export floats as float64, float32, float16 or bfloat16\n"
    "  --max-file-size BYTES  split an export above this, such as 500M or 5G; default 5 GB\n"
    "The exit status is 1 for damage or another failure, and 2 for a mistake in the command.\n";

typedef enum { SHOW, VERIFY, EXPORT, ACTIONS } action;
static const char *const actions[] = {"show", "verify", "export"};

typedef struct {
    action action;
    const char *folder, *target;
    bool as_json;
    gw_export_options export;
} request;

static bool parse_dtype(const char *text, int64_t *dtype) {
    for (*dtype = GW_FLOAT64; *dtype <= GW_BFLOAT16; ++*dtype)
        if (strcmp(text, dtype_name((gw_dtype)*dtype)) == 0)
            return true;
    fprintf(stderr, "gradwire: --dtype takes float64, float32, float16 or bfloat16, not '%s'\n",
            text);
    return false;
}

static bool parse_words(int count, char **words, bool has_export_options, request *self) {
    while (count && self->action < ACTIONS && strcmp(words[0], actions[self->action]) != 0)
        self->action++;
    const bool exports = self->action == EXPORT;
    if (!count || self->action == ACTIONS) {
        fprintf(stderr, "gradwire: checkpoint needs show, verify or export\n%s", usage);
    } else if (count != 2 + exports) {
        fprintf(stderr, "gradwire: checkpoint %s takes %s\n", words[0],
                exports ? "FOLDER and OUT" : "one FOLDER");
    } else if (has_export_options && !exports) {
        fprintf(stderr, "gradwire: --dtype and --max-file-size are for export, not %s\n", words[0]);
    } else {
        self->folder = words[1];
        self->target = exports ? words[2] : NULL;
        return true;
    }
    return false;
}

/* Returns false after reporting a mistake. */
static bool parse_options(int argc, char **argv, request *self) {
    static const struct option names[] = {{"json", no_argument, NULL, 'j'},
                                          {"dtype", required_argument, NULL, 'd'},
                                          {"max-file-size", required_argument, NULL, 'm'},
                                          HELP_OPTION,
                                          {0}};
    const char *dtype = NULL, *size = NULL;
    for (int option; (option = next_option(argc, argv, ":h", names)) != -1;) {
        if (option == '?')
            return false;
        if (option == 'h') {
            fputs(usage, stdout);
            exit(0);
        }
        if (option == 'j')
            self->as_json = true;
        else
            *(option == 'd' ? &dtype : &size) = optarg;
    }
    return parse_words(argc - optind, argv + optind, dtype || size, self) &&
           (!dtype || parse_dtype(dtype, &self->export.dtype)) &&
           (!size ||
            parse_number("--max-file-size", size, 1, INT64_MAX, "", &self->export.max_file_bytes));
}

/* A job of one rank, whatever launcher's variables are set. */
static gw_status open_alone(const char *folder, gw_checkpoint_reader **reader) {
    gw_context_options options;
    gw_context *context = NULL;
    gw_group *world = NULL;
    gw_status status = gw_context_options_init(&options, sizeof options);
    options.rank = 0;
    options.ranks = options.threads = 1;
    options.transport = GW_TRANSPORT_SHM;
    if (status == GW_OK)
        status = gw_context_create(&options, &context);
    if (status == GW_OK)
        status = gw_context_world(context, &world);
    if (status == GW_OK)
        status = gw_checkpoint_reader_create(world, folder, reader);
    gw_release(world);
    gw_release(context);
    return status;
}

/* Not report_failure(), since the message may quote a key. */
static int report(const request *self) {
    const char *message = gw_last_error();
    fputs("gradwire: ", stderr);
    print_text(stderr, message, SIZE_MAX);
    fputs("\n", stderr);
    if (self->as_json)
        print_json(json_pack("{sb so}", "ok", false, "error", text_as_json(message)));
    return 1;
}

/* Trainer and Accelerate save plain weights, and beside them the folder that a job resumes from. */
static void mention_inner_folder(const request *self, const gw_checkpoint_reader *reader) {
    gw_checkpoint_reader_info info = {.size = sizeof info};
    char inner[PATH_MAX];
    if (gw_checkpoint_reader_describe(reader, &info) != GW_OK || info.version ||
        snprintf(inner, sizeof inner, "%s/gradwire/", self->folder) >= (int)sizeof inner ||
        access(inner, F_OK) != 0)
        return;
    fputs("gradwire: that was the plain weights only. A job resumes from ", stderr);
    print_text(stderr, inner, SIZE_MAX);
    fputs("\n", stderr);
}

/* The folder that a script names is the parent of its numbered saves. */
static void mention_numbered_saves(const char *folder) {
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    const struct dirent *entry = readdir(listing);
    while (entry && fnmatch("step-[0-9]*", entry->d_name, 0) != 0 &&
           fnmatch("checkpoint-[0-9]*", entry->d_name, 0) != 0)
        entry = readdir(listing);
    if (entry) {
        fputs("gradwire: name one of the saves in that folder, such as ", stderr);
        print_text(stderr, entry->d_name, SIZE_MAX);
        fputs("\n", stderr);
    }
    closedir(listing);
}

static int show(const request *self, const gw_checkpoint_reader *reader) {
    json_auto_t *description = NULL;
    if (describe_checkpoint(reader, &description) != GW_OK)
        return report(self);
    if (description && !self->as_json)
        print_description(description);
    return finish_printing(self->as_json ? print_json(json_incref(description))
                                         : description != NULL);
}

static int verify(const request *self, gw_checkpoint_reader *reader) {
    gw_checkpoint_reader_info info = {.size = sizeof info};
    if (gw_checkpoint_reader_verify(reader) != GW_OK ||
        gw_checkpoint_reader_describe(reader, &info) != GW_OK)
        return report(self);
    if (self->as_json)
        return finish_printing(
            print_json(json_pack("{sb sI sI sb}", "ok", true, "files", (json_int_t)info.files,
                                 "bytes", (json_int_t)info.bytes, "checksums", info.version > 0)));
    printf("%s: %lld file(s), ", info.version ? "intact" : "well formed", (long long)info.files);
    print_size(info.bytes);
    puts(info.version ? "" : "; plain safetensors files have no checksums");
    return finish_printing(true);
}

static int export(const request *self, gw_checkpoint_reader *reader) {
    if (gw_checkpoint_reader_export(reader, self->target, &self->export) != GW_OK)
        return report(self);
    if (self->as_json)
        return finish_printing(print_json(json_pack("{sb}", "ok", true)));
    printf("exported to %s\n", self->target);
    return finish_printing(true);
}

int command_checkpoint(int argc, char **argv) {
    request self = {0};
    if (gw_export_options_init(&self.export, sizeof self.export) != GW_OK)
        return report_failure();
    if (!parse_options(argc, argv, &self))
        return EXIT_USAGE;
    gw_checkpoint_reader *reader = NULL;
    if (open_alone(self.folder, &reader) != GW_OK) {
        const int failure = report(&self);
        mention_numbered_saves(self.folder);
        return failure;
    }
    const int status = self.action == SHOW     ? show(&self, reader)
                       : self.action == VERIFY ? verify(&self, reader)
                                               : export(&self, reader);
    if (self.action != EXPORT)
        mention_inner_folder(&self, reader);
    gw_release(reader);
    return status;
}
