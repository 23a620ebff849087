libinternal_la_SOURCES += \
    transport/lane.h \
    transport/link.c \
    transport/link.h \
    transport/nccl/abi.h \
    transport/nccl/nccl.c \
    transport/nccl/nccl.h \
    transport/peer_state.h \
    transport/route.h \
    transport/rendezvous/address.c \
    transport/rendezvous/address.h \
    transport/rendezvous/bootstrap.c \
    transport/rendezvous/bootstrap.h \
    transport/rendezvous/handshake.c \
    transport/rendezvous/handshake.h \
    transport/rendezvous/host.c \
    transport/rendezvous/host.h \
    transport/rendezvous/interface.c \
    transport/rendezvous/ip.c \
    transport/rendezvous/ip.h \
    transport/rendezvous/job_name.c \
    transport/rendezvous/job_name.h \
    transport/rendezvous/launcher.c \
    transport/rendezvous/launcher.h \
    transport/rendezvous/listener.c \
    transport/rendezvous/listener.h \
    transport/rendezvous/socket.c \
    transport/rendezvous/socket.h \
    transport/rendezvous/star.c \
    transport/rendezvous/star.h \
    transport/rendezvous/tcp.c \
    transport/rendezvous/tcp.h \
    transport/shm/heap.c \
    transport/shm/heap.h \
    transport/shm/ranges.c \
    transport/shm/ranges.h \
    transport/shm/segments.c \
    transport/shm/segments.h \
    transport/shm/shm.c \
    transport/shm/shm.h \
    transport/ucx/ucx.h

if HAVE_UCX
AM_CPPFLAGS += $(UCX_CFLAGS)
libinternal_la_SOURCES += \
    transport/ucx/devices.c \
    transport/ucx/devices.h \
    transport/ucx/endpoint.c \
    transport/ucx/heartbeat.c \
    transport/ucx/lane.c \
    transport/ucx/library.c \
    transport/ucx/library.h \
    transport/ucx/setup.c \
    transport/ucx/worker.c \
    transport/ucx/worker.h transport/ucx/window.h
else
libinternal_la_SOURCES += transport/ucx/absent.c
endif
