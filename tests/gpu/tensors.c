#include "tests/gpu/gpu.h"
#include "tests/support/suite.h"

TEST(a_new_tensor_holds_zeros) {
    gw_tensor *tensor;
    OK(gw_tensor_create_on(GW_DEVICE_CUDA, 0, GW_DENSE, GW_FLOAT32, INTS(3), &tensor));
    EXPECT_GPU_DENSE(tensor, VALUES(0, 0, 0));
    RELEASE(tensor);
}
