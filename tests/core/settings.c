/* Variables mean what the user meant, and the default of threads follows the job's cores. */
#include "tests/support/cgroup.h"
#include "tests/support/suite.h"
#include "tests/support/tensors.h"

#include <dlfcn.h>
#include <glob.h>
#include <locale.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static gw_status describe_with(const char *name, const char *value, gw_context_info *info) {
    gw_context *context = NULL;
    *info = (gw_context_info){.size = sizeof *info};
    expect_note("%s=%s", name, value);
    setenv(name, value, 1);
    const gw_status status = gw_context_create(NULL, &context);
    unsetenv(name);
    if (context)
        OK(gw_context_describe(context, info));
    RELEASE(context);
    return status;
}

/* Turkish has a decimal comma, and a capital I whose small letter is not i. */
static void speak_turkish(void) {
    char folder[] = "/tmp/gradwire-locale-XXXXXX", command[128];
    EXPECT(mkdtemp(folder) && setenv("LOCPATH", folder, 1) == 0);
    (void)snprintf(command, sizeof command, "localedef -i tr_TR -f ISO-8859-9 %s/tr", folder);
    const bool spoken = system(command) == 0 && setlocale(LC_ALL, "tr"); /* NOLINT(cert-env33-c) */
    (void)snprintf(command, sizeof command, "rm -r %s", folder);
    EXPECT(system(command) == 0); /* NOLINT(cert-env33-c) */
    EXPECT_THAT(spoken && *localeconv()->decimal_point == ',', "this needs Debian's locales");
}

static bool logs_with(const char *value) {
    const int captured = memfd_create("log", 0), original = dup(STDERR_FILENO);
    gw_context_info info;
    dup2(captured, STDERR_FILENO);
    const gw_status status = describe_with("GRADWIRE_LOG", value, &info);
    dup2(original, STDERR_FILENO);
    OK(status);
    const bool logged = lseek(captured, 0, SEEK_END) > 0;
    close(captured);
    close(original);
    return logged;
}

static void expect_the_users_meaning(void) {
    gw_context_info info;
    static const char *const timeouts[] = {"7.5", "7,5", " 7.50\r", "75e-1"};
    for (int i = 0; i < COUNT(timeouts); i++) {
        OK(describe_with("GRADWIRE_TIMEOUT", timeouts[i], &info));
        EXPECT_EQUAL(info.timeout, 7.5);
    }
    FAILS(describe_with("GRADWIRE_TIMEOUT", "1,800", &info), GW_ERROR_ARGUMENT, "1,800", "1800");
    OK(describe_with("GRADWIRE_THREADS", "3 \r", &info));
    EXPECT_EQUAL(info.threads, 3);
    FAILS(describe_with("GRADWIRE_THREADS", " ", &info), GW_ERROR_ARGUMENT, "whole number");
    OK(describe_with("GRADWIRE_TRANSPORT", "SHM", &info));
    OK(describe_with("GRADWIRE_ISA", "Auto", &info));
    OK(describe_with("GRADWIRE_ISA", "SCALAR\r", &info));
    EXPECT(strcmp(info.isa, "scalar") == 0);
    EXPECT(info.cache_bytes >= 16 << 10);
    FAILS(describe_with("GRADWIRE_ISA", "sse2", &info), GW_ERROR_ARGUMENT, "sse2", "must be");
#ifdef __x86_64__
    FAILS(describe_with("GRADWIRE_ISA", "NEON", &info), GW_ERROR_ARGUMENT, "this CPU cannot");
#else
    FAILS(describe_with("GRADWIRE_ISA", "AVX-512", &info), GW_ERROR_ARGUMENT, "this CPU cannot");
#endif
    static const char *const off[] = {"", "0", "false", "False", "NO", "off", "DISABLED"};
    for (int i = 0; i < COUNT(off); i++)
        EXPECT(!logs_with(off[i]));
    EXPECT(logs_with("1") && logs_with("true") && logs_with("debug"));
}

TEST(values_are_read_alike_in_any_locale_and_letter_case) {
    expect_the_users_meaning();
    speak_turkish();
    expect_the_users_meaning();
}

TEST(a_trace_that_is_turned_off_makes_no_file) {
    char folder[] = "/tmp/gradwire-trace-XXXXXX";
    EXPECT(mkdtemp(folder) && chdir(folder) == 0);
    gw_context_info info;
    OK(describe_with("GRADWIRE_TRACE", "0", &info));
    OK(describe_with("GRADWIRE_TRACE", "Off", &info));
    EXPECT(rmdir(folder) == 0);
}

static int default_threads(void) {
    gw_library_info library = {.size = sizeof library};
    OK(gw_library_describe(&library));
    return library.threads;
}

static int cores_of(pid_t thread) {
    cpu_set_t cores;
    EXPECT(sched_getaffinity(thread, sizeof cores, &cores) == 0);
    return CPU_COUNT(&cores);
}

TEST(the_tightest_quota_above_the_process_limits_threads) {
    cgroup_pretend("3:cpuset:/other\n2:cpuacct,cpu:/job/task\n0::/pod/app\n");
    const int cores = cores_of(0);
    cgroup_write("cpu/other/cpu.cfs_quota_us", "1000\n");
    cgroup_write("cpu/other/cpu.cfs_period_us", "100000\n");
    cgroup_write("cpu/job/task/cpu.cfs_quota_us", "-1\n");
    cgroup_write("cpu/job/cpu.cfs_period_us", "100000\n");
    cgroup_write("pod/app/cpu.max", "max 100000\n");
    EXPECT_EQUAL(default_threads(), cores);
    cgroup_write("pod/cpu.max", "50000 100000\n");
    EXPECT_EQUAL(default_threads(), 1);
    cgroup_write("pod/cpu.max", "150000 100000\n");
    EXPECT_EQUAL(default_threads(), cores > 1 ? 2 : 1);
    cgroup_write("cpu/job/cpu.cfs_quota_us", "100000\n");
    EXPECT_EQUAL(default_threads(), 1);
}

RANK_TEST(openmp_binding_the_caller_leaves_the_library_its_cores, .ranks = {1, 2}, .unjoined = true,
          .shm_only = true) {
    const int cores = cores_of(0), threads = default_threads();
    setenv("OMP_PROC_BIND", "true", 1);
    EXPECT(dlopen("libgomp.so.1", RTLD_NOW | RTLD_LOCAL));
    EXPECT_EQUAL(cores_of(0), 1);
    EXPECT_EQUAL(default_threads(), threads);
    if (self->ranks == 1)
        return;

    /* A wait with a timeout leaves the work to the queue's thread, which so has started. */
    rank_join(self);
    gw_request *request = NULL;
    gw_tensor *tensor = tensor_zeros(GW_FLOAT32, INTS(100000));
    OK(gw_all_reduce(self->world, tensor, GW_SUM, GW_STREAM_NONE, &request));
    OK(gw_request_wait(request, 60));
    glob_t tasks;
    EXPECT(glob("/proc/self/task/*", 0, NULL, &tasks) == 0 && tasks.gl_pathc > 1);
    for (size_t i = 0; i < tasks.gl_pathc; i++) {
        const pid_t thread = (pid_t)strtol(strrchr(tasks.gl_pathv[i], '/') + 1, NULL, 10);
        EXPECT_EQUAL(cores_of(thread), thread == gettid() ? 1 : cores);
    }
    globfree(&tasks);
    RELEASE(tensor, request);
}
