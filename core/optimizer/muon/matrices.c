#include "core/optimizer/muon/matrices.h"

#include "core/optimizer/muon/blas.h"

/* Neither the order of a matrix's columns nor its transposition changes what is computed. */
gw_status gwi_matrices_of(const gw_tensor *weights, const gw_rule_options *rule, const char *name,
                          gwi_matrices *matrices) {
    const int all = weights->dimensions, usual = all == 3 ? 2 : all,
              own = rule->matrix_dimensions ? GWI_MIN(rule->matrix_dimensions, all) : usual;
    if (own < 2)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "parameter \"%s\" is %s, but Muon needs matrices: give it another rule, "
                        "such as AdamW",
                        name, gwi_tensor_text(weights).data);
    const int first = all - own;
    *matrices = (gwi_matrices){0};
    if (!weights->elements)
        return GW_OK;
    size_t count = 1;
    for (int i = 0; i < first; i++)
        count *= (size_t)weights->shape[i];
    const size_t each = weights->elements / count, rows = (size_t)weights->shape[first],
                 row_stride = rows > 1 ? (size_t)weights->strides[first] : each;
    *matrices = (gwi_matrices){count, rows, each / rows, row_stride != each / rows};
    bool fits = (!matrices->is_transposed || row_stride == 1) && each <= INT32_MAX;
    for (int i = 0; i < first; i++)
        fits &= weights->shape[i] == 1 || (size_t)weights->strides[i] % each == 0;
    if (rule->transposed && own == 2)
        *matrices = (gwi_matrices){count, each / rows, rows, !matrices->is_transposed};
    return fits ? GW_OK
                : GWI_FAIL(GW_ERROR_UNSUPPORTED,
                           "parameter \"%s\" is %s, but Muon needs each matrix in one piece of "
                           "memory, with fewer than 2^31 elements",
                           name, gwi_tensor_text(weights).data);
}

static gw_status convert(const gwi_site *site, gwi_values target, gwi_values source, size_t count,
                         double scale, bool adds) {
    const gwi_transfer_span span = {source.data, target.data, count};
    return site->device->ops->convert(
        site->stream, &(gwi_convert_job){source.dtype, target.dtype, scale, adds, 1, &span});
}

gw_status gwi_values_copy(const gwi_site *site, gwi_values target, gwi_values source,
                          size_t count) {
    if (site->device)
        return convert(site, target, source, count, 1, false);
    void *to = target.data;
    if (target.dtype == source.dtype)
        gwi_copy(to, source.data, count * gwi_dtype_size(source.dtype));
    else
        site->kernels->sum_on(
            &(gwi_partial_sum_job){{target.dtype, GW_SUM, 1, 0, 1, NULL, &to}, source.data, true},
            0, count);
    return GW_OK;
}

gw_status gwi_values_scale(const gwi_site *site, gwi_values target, gwi_values source, size_t count,
                           double scale, bool adds) {
    if (site->device)
        return convert(site, target, source, count, scale, adds);
    const void *from = source.data;
    void *to = target.data;
    site->kernels->sum_on(&(gwi_partial_sum_job){{source.dtype, GW_SUM, scale, 1, 1, &from, &to},
                                                 adds ? to : NULL,
                                                 false},
                          0, count);
    return GW_OK;
}

static gw_status normalize(const gwi_site *site, gwi_values matrix, size_t count, double least,
                           char *scratch) {
    if (site->device)
        return site->device->ops->normalize(site->stream, matrix.dtype, matrix.data, count, least,
                                            scratch);
    gwi_exact_sum squares = {0};
    site->kernels->sum_squares(&(gwi_squares_job){matrix.dtype, matrix.data, 0, &squares}, 0,
                               count);
    const double norm = fmax(gwi_exact_root(&squares), least);
    /* The reciprocal of a denormal norm would overflow. */
    return gwi_values_scale(site, matrix, matrix, count, norm > 0x1p-126 ? 1 / norm : 0, false);
}

static gw_status multiply(const gwi_site *site, gwi_product_job job, bool is_symmetric) {
    if (site->device)
        return site->device->ops->multiply(site->stream, &job);
    (is_symmetric ? gwi_blas_multiply_symmetric : gwi_blas_multiply)(&job);
    return GW_OK;
}

static size_t gram_bytes(const gwi_matrices *matrices, gw_dtype dtype) {
    const size_t side = GWI_MIN(matrices->rows, matrices->columns);
    return gwi_round_up(side * side * gwi_dtype_size(dtype), GWI_NORMALIZE_SCRATCH);
}

size_t gwi_orthogonalise_scratch(const gwi_matrices *matrices, gw_dtype dtype) {
    return 2 * gram_bytes(matrices, dtype);
}

/* One Newton-Schulz round: y = a x + (b G + c G G) x, where G is the smaller Gram matrix of x. */
static gw_status iterate(const gwi_site *site, const gw_rule_options *rule,
                         const gwi_matrices *matrices, gwi_values x, gwi_values y, char *scratch) {
    /* As BLAS sees it, which is column by column. */
    const int m = (int)(matrices->is_transposed ? matrices->rows : matrices->columns),
              n = (int)(matrices->is_transposed ? matrices->columns : matrices->rows);
    const bool is_tall = m > n;
    const int side = GWI_MIN(m, n);
    const gw_dtype dtype = x.dtype;
    const gwi_values gram = {dtype, scratch}, sum = {dtype, scratch + gram_bytes(matrices, dtype)};
    GWI_TRY(multiply(site,
                     (gwi_product_job){dtype, is_tall, !is_tall, side, side, GWI_MAX(m, n), 1, 0,
                                       x.data, x.data, gram.data, m, m, side},
                     true));
    GWI_TRY(gwi_values_copy(site, sum, gram, (size_t)side * (size_t)side));
    GWI_TRY(
        multiply(site,
                 (gwi_product_job){dtype, false, false, side, side, side, rule->ns_c, rule->ns_b,
                                   gram.data, gram.data, sum.data, side, side, side},
                 true));
    GWI_TRY(gwi_values_copy(site, y, x, gwi_matrix_elements(matrices)));
    return multiply(site,
                    (gwi_product_job){dtype, false, false, m, n, side, 1, rule->ns_a,
                                      is_tall ? x.data : sum.data, is_tall ? sum.data : x.data,
                                      y.data, m, side, m},
                    false);
}

gw_status gwi_orthogonalise(const gwi_site *site, const gw_rule_options *rule,
                            const gwi_matrices *matrices, gwi_values matrix, char *spare,
                            char *scratch) {
    const size_t count = gwi_matrix_elements(matrices);
    const gwi_values turns[] = {matrix, {matrix.dtype, spare}};
    GWI_TRY(normalize(site, matrix, count, rule->epsilon, scratch));
    for (int round = 0; round < rule->ns_steps; round++)
        GWI_TRY(iterate(site, rule, matrices, turns[round % 2], turns[1 - round % 2], scratch));
    const double rows = (double)matrices->rows, columns = (double)matrices->columns,
                 size = rule->match_rms_adamw ? 0.2 * sqrt(fmax(rows, columns))
                                              : sqrt(fmax(1, rows / columns));
    return gwi_values_scale(site, matrix, turns[rule->ns_steps % 2], count, size, false);
}
