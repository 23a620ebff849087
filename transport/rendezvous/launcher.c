#include "transport/rendezvous/launcher.h"

#include "core/base/hash.h"
#include "core/base/settings.h"

#include <string.h>
#include <unistd.h>

typedef struct {
    const char *rank, *ranks, *local_ranks;
    const char *job[4];
} launcher;

/* Innermost first: torchrun may run under mpirun, and mpirun under srun. */
static const launcher launchers[] = {
    {"RANK",
     "WORLD_SIZE",
     "LOCAL_WORLD_SIZE",
     {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"}},
    {"OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"}},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", {"PMI_KVSNAME", "PMI_JOBID"}},
    /* A batch script has SLURM_PROCID too, but only a step has this size. */
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", NULL, {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
};
enum { LAUNCHERS = sizeof launchers / sizeof *launchers };

static const launcher *find_launcher(void) {
    for (int i = 0; i < LAUNCHERS; i++)
        if (gwi_setting(launchers[i].ranks))
            return &launchers[i];
    return NULL;
}

gw_status gwi_launch_read(gwi_launch *launch) {
    gwi_launch found = {0, 1, 0};
    const launcher *used = find_launcher();
    if (used) {
        GWI_TRY(gwi_setting_integer(used->ranks, 1, GW_MAX_RANKS, &found.ranks));
        if (found.ranks > 1 && !gwi_setting(used->rank))
            return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is set, but %s is not", used->ranks, used->rank);
        GWI_TRY(gwi_setting_integer(used->rank, 0, found.ranks - 1, &found.rank));
        if (used->local_ranks)
            GWI_TRY(gwi_setting_integer(used->local_ranks, 1, found.ranks, &found.local_ranks));
    } else if (gwi_setting("RANK")) {
        return GWI_FAIL(GW_ERROR_ARGUMENT, "RANK is set, but WORLD_SIZE is not");
    }
    *launch = found;
    return GW_OK;
}

static uint64_t mix_variable(uint64_t job, const char *name) {
    const char *value = name ? gwi_setting(name) : NULL;
    return value ? gwi_hash(job, value, strlen(value)) : job;
}

uint64_t gwi_launch_job(void) {
    uint64_t job = mix_variable(0, "GRADWIRE_JOB");
    const launcher *used = find_launcher();
    for (size_t i = 0; used && i < sizeof used->job / sizeof *used->job; i++)
        job = mix_variable(job, used->job[i]);
    /* Ranks that nothing names, as under MPICH, are at least children of one process. */
    return job ? job : (uint64_t)getppid();
}
