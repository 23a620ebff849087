#include "api/arguments.h"

#include "core/checkpoint/checkpoint.h"

gw_status gw_checkpoint_create(gw_group *group, gw_checkpoint **checkpoint) {
    GWI_REQUIRE_HANDLE(group, group);
    GWI_REQUIRE(checkpoint);
    return gwi_checkpoint_create(group, checkpoint);
}

gw_status gw_checkpoint_add_parameters(gw_checkpoint *checkpoint, const char *prefix,
                                       gw_parameters *parameters) {
    GWI_REQUIRE_HANDLE(checkpoint, checkpoint);
    GWI_REQUIRE(prefix);
    GWI_REQUIRE_HANDLE(parameters, parameters);
    return gwi_checkpoint_add(checkpoint, prefix, parameters);
}

gw_status gw_checkpoint_add_optimizer(gw_checkpoint *checkpoint, const char *prefix,
                                      gw_optimizer *optimizer) {
    GWI_REQUIRE_HANDLE(checkpoint, checkpoint);
    GWI_REQUIRE(prefix);
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    return gwi_checkpoint_add(checkpoint, prefix, optimizer);
}

gw_status gw_checkpoint_add_tensor(gw_checkpoint *checkpoint, const char *key, gw_tensor *tensor) {
    GWI_REQUIRE_HANDLE(checkpoint, checkpoint);
    GWI_REQUIRE(key);
    GWI_REQUIRE_HANDLE(tensor, tensor);
    return gwi_checkpoint_add(checkpoint, key, tensor);
}

gw_status gw_checkpoint_set_value(gw_checkpoint *checkpoint, const char *key, const char *value) {
    GWI_REQUIRE_HANDLE(checkpoint, checkpoint);
    GWI_REQUIRE(key);
    GWI_REQUIRE(value);
    return gwi_checkpoint_set_value(checkpoint, key, value);
}

gw_status gw_checkpoint_get_value(const gw_checkpoint *checkpoint, const char *key,
                                  const char **value) {
    GWI_REQUIRE_HANDLE(checkpoint, checkpoint);
    GWI_REQUIRE(key);
    GWI_REQUIRE(value);
    *value = gwi_checkpoint_get_value(checkpoint, key);
    return GW_OK;
}

gw_status gw_checkpoint_save(gw_checkpoint *checkpoint, const char *folder) {
    GWI_REQUIRE_HANDLE(checkpoint, checkpoint);
    GWI_REQUIRE(folder);
    return gwi_checkpoint_save(checkpoint, folder);
}

gw_status gw_checkpoint_load(gw_checkpoint *checkpoint, const char *folder) {
    GWI_REQUIRE_HANDLE(checkpoint, checkpoint);
    GWI_REQUIRE(folder);
    return gwi_checkpoint_load(checkpoint, folder);
}
