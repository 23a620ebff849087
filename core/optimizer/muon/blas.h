/* Matrix products on the host, through a BLAS that is loaded when first needed. */
#pragma once

#include "kernels/device.h"

gw_status gwi_blas_open(void);
void gwi_blas_multiply(const gwi_product_job *job);
/* The same for a result that is symmetric, of which it computes little more than half. */
void gwi_blas_multiply_symmetric(const gwi_product_job *job);
