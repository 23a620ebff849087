/* Marks a function that the host and a device both compile, so that they compute the same bits. */
#pragma once

#ifdef __CUDACC__
#define GWI_ANYWHERE static inline __host__ __device__
#else
#define GWI_ANYWHERE static inline
#endif
