/* Marks a function that the host and a device both compile, so that they compute the same bits. */
#ifndef GWI_ANYWHERE_H
#define GWI_ANYWHERE_H

#ifdef __CUDACC__
#define GWI_ANYWHERE static inline __host__ __device__
#else
#define GWI_ANYWHERE static inline
#endif

#endif
