#include "tests/checkpoint/numbered.h"

#include "tests/support/tensors.h"

enum { ELEMENTS = 1000 };

state state_create(gw_group *group) {
    state made = {0};
    OK(gw_checkpoint_create(group, &made.checkpoint));
    for (int i = 0; i < 2; i++) {
        made.halves[i] = tensor_zeros(GW_FLOAT32, INTS(ELEMENTS));
        OK(gw_checkpoint_add_tensor(made.checkpoint, i ? "b" : "a", made.halves[i]));
    }
    return made;
}

void state_free(state *s) {
    RELEASE(s->checkpoint, s->halves[0], s->halves[1]);
}

void state_fill(state *s, int number) {
    tensor_fill(s->halves[0], number);
    tensor_fill(s->halves[1], number);
}

gw_status save_number(state *s, const test_path *folder, int number) {
    state_fill(s, number);
    return gw_checkpoint_save(s->checkpoint, folder->text);
}

int state_number(const state *s) {
    const int number = (int)tensor_get(s->halves[0], 0);
    for (int i = 0; i < 2 * ELEMENTS; i++)
        EXPECT_EQUAL(tensor_get(s->halves[i % 2], i / 2), number);
    return number;
}

int load_number(gw_group *group, const test_path *folder) {
    state s = state_create(group);
    OK(gw_checkpoint_load(s.checkpoint, folder->text));
    const int number = state_number(&s);
    state_free(&s);
    return number;
}
