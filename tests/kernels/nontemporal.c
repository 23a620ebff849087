/* Whichever way a copier copies, exactly the given bytes arrive. */
#include "core/base/nontemporal.h"
#include "tests/support/suite.h"

#include <string.h>

enum { LONGEST = 40000, MARGIN = 128, UNTOUCHED = 0xFF };

TEST(every_alignment_and_way_copies_exactly) {
    static unsigned char source[LONGEST + MARGIN], frame[LONGEST + MARGIN];
    for (size_t i = 0; i < sizeof source; i++)
        source[i] = (unsigned char)(i % 251);
    gwi_frame_copier copier = {0};
    for (size_t turn = 0; turn < 1000; turn++) {
        const size_t to = turn % 67, from = turn % 19, bytes = turn % 9 ? LONGEST - turn : turn;
        copier.score = (int)(turn % 2);
        memset(frame, UNTOUCHED, sizeof frame);
        EXPECT(gwi_copy_to_frame(&copier, frame + to, source + from, bytes) == bytes);
        size_t wrong = 0;
        for (size_t i = 0; i < sizeof frame; i++)
            wrong += frame[i] != (i >= to && i < to + bytes ? source[from + i - to] : UNTOUCHED);
        EXPECT_EQUAL(wrong, 0);
    }
}
