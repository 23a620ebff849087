/* Sizes are derived from the system's description of the caches. */
#include "core/base/caches.h"
#include "core/base/text.h"
#include "tests/support/suite.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *const names[] = {"type", "size", "shared_cpu_map"};

static gwi_cache_sizes sizes_of(int count, const char *const caches[][3]) {
    char folder[] = "/tmp/gradwire-caches-XXXXXX";
    EXPECT(mkdtemp(folder));
    for (int i = 0; i < count; i++) {
        EXPECT(mkdir(gwi_text_of("%s/index%d", folder, i).data, 0700) == 0);
        for (int j = 0; j < 3; j++) {
            FILE *file = fopen(gwi_text_of("%s/index%d/%s", folder, i, names[j]).data, "w");
            EXPECT(file && fprintf(file, "%s\n", caches[i][j]) > 0 && fclose(file) == 0);
        }
    }
    const gwi_cache_sizes sizes = gwi_caches_read(folder);
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < 3; j++)
            EXPECT(unlink(gwi_text_of("%s/index%d/%s", folder, i, names[j]).data) == 0);
        EXPECT(rmdir(gwi_text_of("%s/index%d", folder, i).data) == 0);
    }
    EXPECT(rmdir(folder) == 0);
    return sizes;
}

TEST(a_core_counts_on_its_share_of_each_data_cache) {
    const char *const caches[][3] = {{"Instruction", "32K", "00000001,00000001"},
                                     {"Data", "48K", "00000001,00000001"},
                                     {"Unified", "1024K", "00000001,00000001"},
                                     {"Unified", "32768K", "000000ff,000000ff"}};
    const gwi_cache_sizes sizes = sizes_of(4, caches);
    EXPECT_EQUAL(sizes.share_bytes, (24 + 512 + 2048) << 10);
    EXPECT_EQUAL(sizes.prefetch_bytes, 1536);
}

TEST(caches_that_are_not_described_get_usual_sizes) {
    const gwi_cache_sizes sizes = sizes_of(0, NULL);
    EXPECT_EQUAL(sizes.share_bytes, 8 << 20);
    EXPECT_EQUAL(sizes.prefetch_bytes, 1024);
}
