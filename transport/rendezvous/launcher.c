#include "transport/rendezvous/launcher.h"

#include "core/base/hash.h"
#include "core/base/settings.h"

#include <string.h>
#include <unistd.h>

typedef struct {
    const char *rank, *ranks;
    const char *local_ranks, *hosts; /* each launcher gives one of these */
    const char *job[4];
} launcher;

/* Innermost first: torchrun may run under mpirun, and mpirun under srun. */
static const launcher launchers[] = {
    {"RANK",
     "WORLD_SIZE",
     "LOCAL_WORLD_SIZE",
     NULL,
     {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"}},
    {"OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     NULL,
     {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"}},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", NULL, {"PMI_KVSNAME", "PMI_JOBID"}},
    /* A batch script has SLURM_PROCID too, but only a step has this size. */
    {"SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     NULL,
     "SLURM_STEP_NUM_NODES",
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
};
enum { LAUNCHERS = sizeof launchers / sizeof *launchers };
static const launcher *const SLURM = &launchers[LAUNCHERS - 1];

static const launcher *find_launcher(void) {
    for (int i = 0; i < LAUNCHERS; i++)
        if (gwi_setting(launchers[i].ranks))
            return &launchers[i];
    return NULL;
}

static bool are_equal(const char *variable, const char *other) {
    const char *value = gwi_setting(variable), *other_value = gwi_setting(other);
    return value && other_value && strcmp(value, other_value) == 0;
}

/*
 * An outer launcher may say where the ranks are, if it started as many: a script under srun may
 * copy Slurm's numbers to RANK and WORLD_SIZE, and srun itself sets MPICH's.
 */
static gw_status read_hosts(const launcher *used, gwi_launch *launch) {
    for (const launcher *each = used; each < launchers + LAUNCHERS; each++) {
        const char *variable = each->hosts ? each->hosts : each->local_ranks;
        if (!gwi_setting(variable) || !are_equal(each->ranks, used->ranks))
            continue;
        int count = 0;
        GWI_TRY(gwi_setting_integer(variable, 1, launch->ranks, &count));
        launch->hosts =
            count == (each->hosts ? 1 : launch->ranks) ? GWI_ONE_HOST : GWI_SEVERAL_HOSTS;
        break;
    }
    return GW_OK;
}

/* A rank with no size would otherwise run as a job of its own, and never average. */
static gw_status refuse_rank_without_size(const launcher *used) {
    /* mpiexec may have started its helpers through srun, whose variables then count those. */
    if ((!used || used == SLURM) && gwi_setting("PMI_ID"))
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "PMI_ID is set, but PMI_SIZE is not: start mpiexec without -pmi-port, or "
                        "set RANK and WORLD_SIZE");
    for (const launcher *each = launchers; !used && each < SLURM; each++)
        if (gwi_setting(each->rank))
            return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is set, but %s is not", each->rank, each->ranks);
    return GW_OK;
}

gw_status gwi_launch_read(gwi_launch *launch) {
    gwi_launch found = {0, 1, GWI_HOSTS_UNKNOWN};
    const launcher *used = find_launcher();
    GWI_TRY(refuse_rank_without_size(used));
    if (used) {
        GWI_TRY(gwi_setting_integer(used->ranks, 1, GW_MAX_RANKS, &found.ranks));
        if (found.ranks > 1 && !gwi_setting(used->rank))
            return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is set, but %s is not", used->ranks, used->rank);
        GWI_TRY(gwi_setting_integer(used->rank, 0, found.ranks - 1, &found.rank));
        GWI_TRY(read_hosts(used, &found));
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
