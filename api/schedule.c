#include "api/arguments.h"

#include "core/pipeline/schedule.h"

gw_status gw_schedule_create(gw_schedule_kind kind, int32_t rank, int32_t ranks, int32_t stages,
                             int32_t microbatches, gw_schedule **schedule) {
    GWI_REQUIRE(schedule);
    return gwi_schedule_create(kind, rank, ranks, stages, microbatches, schedule);
}

gw_status gw_schedule_count(const gw_schedule *schedule, int32_t *count) {
    GWI_REQUIRE_HANDLE(schedule, schedule);
    GWI_REQUIRE(count);
    *count = schedule->count;
    return GW_OK;
}

gw_status gw_schedule_get(const gw_schedule *schedule, int32_t index, gw_instruction *instruction) {
    GWI_REQUIRE_HANDLE(schedule, schedule);
    GWI_REQUIRE(instruction);
    if (index < 0 || index >= schedule->count)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "instruction %d is out of range: the schedule has %d",
                        index, schedule->count);
    const gwi_instruction *kept = &schedule->instructions[index];
    const gw_instruction known = {sizeof known, kept->action, kept->stage, kept->microbatch,
                                  kept->peer};
    return GWI_WRITE_STRUCT(instruction, instruction->size, &known, peer);
}
