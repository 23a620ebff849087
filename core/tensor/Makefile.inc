libinternal_la_SOURCES += \
    core/tensor/buffer_pool.c \
    core/tensor/buffer_pool.h \
    core/tensor/copy.c \
    core/tensor/dlpack.c \
    core/tensor/dlpack.h \
    core/tensor/indices.c \
    core/tensor/indices.h \
    core/tensor/location.c \
    core/tensor/merge.c \
    core/tensor/merge.h \
    core/tensor/merge_sum.c \
    core/tensor/rearrange.c \
    core/tensor/rearrange.h \
    core/tensor/rows.c \
    core/tensor/sort.c \
    core/tensor/sort.h \
    core/tensor/storage.c \
    core/tensor/storage.h \
    core/tensor/tensor.c \
    core/tensor/tensor.h
