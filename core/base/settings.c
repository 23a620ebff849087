#include "core/base/settings.h"

#include "core/base/text.h"

#include <errno.h>
#include <limits.h>
#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A file of settings that was written on Windows leaves a carriage return behind each value. */
#define SPACES " \t\r\n"

static bool is_blank(const char *text) {
    return !text[strspn(text, SPACES)];
}

/* Not strcasecmp(), for which a Turkish "I" is no "i". "AVX-512" is "avx512" too. */
static bool is_word(const char *text, const char *word) {
    for (text += strspn(text, SPACES); *word; text++, word++) {
        text += *text == '-' && *word >= '1' && *word <= '9';
        if ((*text >= 'A' && *text <= 'Z' ? *text - 'A' + 'a' : *text) != *word)
            return false;
    }
    return is_blank(text);
}

static int find_word(const char *text, const char *const *words, int count) {
    while (count > 0 && !is_word(text, words[count - 1]))
        count--;
    return count - 1;
}

bool gwi_parse_integer(const char *text, int64_t least, int64_t most, int64_t *value) {
    char *end;
    errno = 0;
    const int64_t number = strtoll(text, &end, 10);
    if (errno || end == text || !is_blank(end) || number < least || number > most)
        return false;
    *value = number;
    return true;
}

int64_t gwi_read_integer(const char *folder, const char *name, const char *key, int column) {
    char path[PATH_MAX + 32];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return -1;
    int64_t number = -1;
    for (char line[128], words[2][64]; fgets(line, sizeof line, file);)
        if (sscanf(line, "%63s %63s", words[0], words[1]) > column &&
            (!key || strcmp(words[0], key) == 0)) {
            (void)gwi_parse_integer(words[column], 0, INT64_MAX, &number);
            break;
        }
    (void)fclose(file);
    return number;
}

const char *gwi_setting(const char *name) {
    const char *text = getenv(name);
    return text && *text ? text : NULL;
}

const char *gwi_setting_unless_off(const char *name) {
    static const char *const off[] = {"", "0", "f", "false", "n", "no", "none", "off", "disabled"};
    const char *text = gwi_setting(name);
    return text && find_word(text, off, sizeof off / sizeof *off) < 0 ? text : NULL;
}

gw_status gwi_setting_integer(const char *name, int least, int most, int *value) {
    const char *text = gwi_setting(name);
    int64_t number = *value;
    if (text && !gwi_parse_integer(text, least, most, &number))
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "%s is \"%.100s\", but must be a whole number from %d to %d", name, text,
                        least, most);
    *value = (int)number;
    return GW_OK;
}

/* Takes a decimal point or comma, but not "1,000", which could be either one or a thousand. */
static gw_status parse_decimal(const char *text, double *value) {
    gwi_text copy = gwi_text_of("%s", text);
    char *comma = strchr(copy.data, ','), *end;
    if (comma && strspn(comma + 1, "0123456789") != 3)
        *comma = '.';
    const locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        return GWI_FAIL_ERRNO("cannot read a number");
    const double number = strtod_l(copy.data, &end, plain);
    freelocale(plain);
    *value = is_blank(end) ? number : NAN;
    return GW_OK;
}

gw_status gwi_setting_seconds(const char *name, double *value) {
    const char *text = gwi_setting(name);
    if (!text)
        return GW_OK;
    double seconds;
    GWI_TRY(parse_decimal(text, &seconds));
    if (!isfinite(seconds) || seconds <= 0)
        return GWI_FAIL(
            GW_ERROR_ARGUMENT,
            "%s is \"%.100s\", but must be a positive number of seconds, such as 1800 or 7.5", name,
            text);
    *value = seconds;
    return GW_OK;
}

gw_status gwi_setting_choice(const char *name, const char *const *words, int count, int *value) {
    const char *text = gwi_setting(name);
    const int found = text ? find_word(text, words, count) : *value;
    if (found >= 0 || !text) {
        *value = found;
        return GW_OK;
    }
    gwi_text choices = {0};
    for (int i = 0; i < count - 1; i++)
        gwi_text_list(&choices, "%s", words[i]);
    return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is \"%.100s\", but must be %s or %s", name, text,
                    choices.data, words[count - 1]);
}

const char *const gwi_device_transport_names[] = {"auto", "nccl", "host"};

gw_status gwi_setting_device_transport(int *value) {
    *value = GWI_DEVICE_AUTO;
    return gwi_setting_choice("GRADWIRE_DEVICE_TRANSPORT", gwi_device_transport_names,
                              GWI_DEVICE_TRANSPORTS, value);
}

void gwi_log(const char *format, ...) {
    if (!gwi_setting_unless_off("GRADWIRE_LOG"))
        return;
    char text[2 * GWI_MESSAGE_BYTES];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(text, sizeof text, format, values);
    va_end(values);
    (void)fprintf(stderr, "gradwire[%d]: %s\n", (int)getpid(), text);
}
