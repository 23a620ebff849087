#!/bin/bash
# Tests the settings that gradwire info shows. Run it in the build folder.
set -u
# shellcheck source=tests/cli/expect.sh
. "$(dirname "$0")/expect.sh"
unset "${!GRADWIRE_@}"
export UCX_NET_DEVICES=lo

# shown NAME...: those rows of the text on standard input.
shown() { grep -E "^  GRADWIRE_($(IFS='|' && echo "$*")) " | awk '{ printf "%s %s, ", $2, $3 }'; }

defaults=$(./gradwire info)
expect "every variable that the library reads" \
    "$(cd "$(dirname "$0")/../.." && grep -rhoE --include='*.c' --include='*.cu' --exclude=settings.c \
        '"GRADWIRE_[A-Z_]+"' core kernels transport | tr -d '"' | sort -u |
        comm -23 - <(grep -oE 'GRADWIRE_[A-Z_]+' <<<"$defaults" | sort -u))" ''
expect defaults 'default auto, default 600, default 30, default off, default none, default auto, ' \
    "$(shown TRANSPORT TIMEOUT HEARTBEAT LOG SECRET DEVICE_TRANSPORT <<<"$defaults")"
expect "defaults that depend on the machine" \
    "$(awk '/^(kernels|threads)/ { printf "default %s, ", $2 }' <<<"$defaults")" \
    "$(shown ISA THREADS <<<"$defaults")"

secret=a-secret-of-enough-bytes
with_settings() {
    GRADWIRE_TRANSPORT=UCX GRADWIRE_THREADS=' 5' GRADWIRE_TIMEOUT=7,50 GRADWIRE_HEARTBEAT='' \
        GRADWIRE_TRACE=No GRADWIRE_SECRET=$secret GRADWIRE_JOB=$'"a\\\n\e' \
        GRADWIRE_INTERFACE=$'caf\xe9' ./gradwire info "$@"
}
text=$(with_settings 2>&1) object=$(with_settings --json)
expect "values as the library takes them" \
    'set ucx, set 5, set 7.5, default 30, set off, set hidden, set "a\\x0a\x1b, ' \
    "$(shown TRANSPORT THREADS TIMEOUT HEARTBEAT TRACE SECRET JOB <<<"$text")"
expect "the secret is not shown" 0 "$(grep -ac $secret <<<"$text$object")"
expect JSON '[5,true,[],["7.5",true],["30",false],["\"a\\\n\u001b",true],["caf?",true]]' "$(json '
    [it["threads"], it["backends"]["shm"]["available"], it["errors"]] + [
        list(it["settings"]["GRADWIRE_" + name].values())
        for name in ("TIMEOUT", "HEARTBEAT", "JOB", "INTERFACE")]' <<<"$object")"

for wrong in ISA=mmx THREADS=0; do
    said=$(env "GRADWIRE_$wrong" ./gradwire info 2>&1)
    expect "$wrong" "1 gradwire: GRADWIRE_${wrong%=*} is \"${wrong#*=}\"" "$? ${said%%,*}"
done
export GRADWIRE_TRANSPORT=x GRADWIRE_TIMEOUT=-1 GRADWIRE_HEARTBEAT=soon GRADWIRE_RENDEZVOUS=nowhere \
    GRADWIRE_SECRET=tiny GRADWIRE_DEVICE_TRANSPORT=x
said=$(./gradwire info 2>&1 >/dev/null)
expect "status with wrong values" 1 $?
expect "each wrong value is named" 'TRANSPORT TIMEOUT HEARTBEAT RENDEZVOUS SECRET DEVICE_TRANSPORT' \
    "$(sed -E 's/^[^G]*GRADWIRE_([A-Z_]+).*/\1/' <<<"$said" | paste -sd' ')"
expect "a wrong secret is not shown" 0 "$(grep -c tiny <<<"$said")"
expect "wrong values in JSON" '[6,"off"]' "$(./gradwire info --json 2>/dev/null |
    json '[len(it["errors"]), it["settings"]["GRADWIRE_LOG"]["value"]]')"
finish
