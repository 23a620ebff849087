/* gradwire info: what the library would use on this machine. The text is made from the JSON. */
#include "cli/commands.h"
#include "cli/print.h"

#include <gradwire.h>

static const char usage[] =
    "Usage: gradwire info [--json]\n"
    "Shows the version, kernels and threads in use, which back ends work here, and the\n"
    "settings in force. A setting that is wrong is an error.\n";

/* Each of these returns false if memory ran out. */
static bool add_error(json_t *errors) {
    fputs("gradwire: ", stderr);
    print_text(stderr, gw_last_error(), SIZE_MAX);
    fputs("\n", stderr);
    return json_array_append_new(errors, text_as_json(gw_last_error())) == 0;
}

static bool add_backend(int32_t index, json_t *backends, json_t *errors) {
    gw_backend_info backend = {.size = sizeof backend};
    if (gw_backend_describe(index, &backend) != GW_OK)
        return add_error(errors);
    return json_object_set_new(backends, backend.name,
                               json_pack("{sb so}", "available", (int)backend.available, "detail",
                                         text_as_json(backend.detail))) == 0;
}

static bool add_setting(int32_t index, json_t *settings, json_t *errors) {
    gw_setting_info setting = {.size = sizeof setting};
    if (gw_setting_describe(index, &setting) != GW_OK)
        return add_error(errors);
    return json_object_set_new(settings, setting.name,
                               json_pack("{so sb}", "value", text_as_json(setting.value), "is_set",
                                         (int)setting.is_set)) == 0;
}

/* Null if memory ran out. One wrong setting does not hide the others. */
static json_t *describe_library(json_t *errors) {
    gw_library_info library = {.size = sizeof library};
    if (gw_library_describe(&library) != GW_OK)
        return add_error(errors) ? json_pack("{sO}", "errors", errors) : NULL;
    json_t *backends = json_object(), *settings = json_object();
    bool is_whole = true;
    for (int32_t index = 0; index < library.backends; index++)
        is_whole &= add_backend(index, backends, errors);
    for (int32_t index = 0; index < library.settings; index++)
        is_whole &= add_setting(index, settings, errors);
    return json_pack("{ss ss si so so sO}", "version", library.version, "isa", library.isa,
                     "threads", library.threads, "backends", backends, "settings", settings,
                     "errors", is_whole ? errors : NULL);
}

static void print_library(json_t *library) {
    const char *name;
    json_t *each;
    if (!text_at(library, "version"))
        return;
    printf("version  %s\nkernels  %s\nthreads  %.0f\n", text_at(library, "version"),
           text_at(library, "isa"), real_at(library, "threads"));
    json_object_foreach(json_object_get(library, "backends"), name, each) {
        printf("%-8s %s: %s\n", name,
               json_is_true(json_object_get(each, "available")) ? "available" : "missing",
               text_at(each, "detail"));
    }
    puts("settings");
    json_object_foreach(json_object_get(library, "settings"), name, each) {
        printf("  %-26s %-8s ", name,
               json_is_true(json_object_get(each, "is_set")) ? "set" : "default");
        print_text(stdout, text_at(each, "value"), SIZE_MAX);
        puts("");
    }
}

int command_info(int argc, char **argv) {
    static const struct option names[] = {HELP_OPTION, JSON_OPTION, {0}};
    bool as_json = false;
    int option;
    while ((option = next_option(argc, argv, ":h", names)) == JSON)
        as_json = true;
    if (option == 'h') {
        fputs(usage, stdout);
        return 0;
    }
    if (option == -1 && optind < argc)
        fprintf(stderr, "gradwire: info takes no arguments, but got '%s'\n", argv[optind]);
    if (option != -1 || optind < argc)
        return EXIT_USAGE;
    json_t *errors = json_array(), *library = describe_library(errors);
    if (!as_json)
        print_library(library);
    const int status = finish_printing(as_json ? print_json(json_incref(library)) : !!library) ||
                       json_array_size(errors);
    json_decref(library);
    json_decref(errors);
    return status;
}
