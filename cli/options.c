#include "cli/options.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int next_option(int argc, char **argv, const char *letters, const struct option *names) {
    const int option = getopt_long(argc, argv, letters, names, NULL);
    if (option == ':')
        fprintf(stderr, "gradwire: %s needs a value\n", argv[optind - 1]);
    else if (option == '?' && optopt && optopt != 'h')
        fprintf(stderr, "gradwire: %s has no option '-%c'\n", argv[0], optopt);
    else if (option == '?')
        fprintf(stderr, "gradwire: %s has no option '%s'\n", argv[0], argv[optind - 1]);
    return option == ':' ? '?' : option;
}

bool parse_number(const char *option, const char *text, int64_t least, int64_t most,
                  const char *unit, int64_t *number) {
    static const char multiples[] = "KMG";
    char *end;
    const int64_t digits = strtoll(text, &end, 10);
    const char *multiple = !*unit && *end ? strchr(multiples, toupper((unsigned char)*end)) : NULL;
    const int shift = multiple ? 10 * (int)(multiple - multiples + 1) : 0;
    if (end != text && !end[multiple != NULL] && digits >= 0 && digits <= most >> shift &&
        digits << shift >= least) {
        *number = digits << shift;
        return true;
    }
    fprintf(stderr, "gradwire: %s takes %lld to %lld%s, not '%s'\n", option, (long long)least,
            (long long)most, unit, text);
    return false;
}
