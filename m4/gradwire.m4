# GW_OPTIONAL(name, NAME, description, probe, what to install)
#
# Adds --with-name, the conditional HAVE_NAME and the macro GW_HAVE_NAME. The probe sets found=yes.
# Asking for something that is absent is an error.
AC_DEFUN([GW_OPTIONAL], [
  AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1], [$3 (yes, no or auto; default auto)])],
              [], [with_$1=auto])
  found=no
  AS_CASE([$with_$1], [no], [], [yes|auto], [$4],
          [AC_MSG_ERROR([--with-$1 takes yes, no or auto; put paths in CPPFLAGS and PKG_CONFIG_PATH])])
  AS_IF([test "$found" = yes],
        [AC_DEFINE([GW_HAVE_$2], [1], [Build $3.]) summary_$1=yes],
        [test "$with_$1" = yes], [AC_MSG_ERROR([--with-$1=yes, but it was not found: install $5])],
        [test "$with_$1" = no], [summary_$1="no (turned off)"],
        [summary_$1="no (install $5)"])
  AM_CONDITIONAL([HAVE_$2], [test "$found" = yes])
])

# A probe for GW_OPTIONAL. CUDA_TARGETS gets code for each architecture, and PTX for the first,
# which the driver can compile for any later card.
AC_DEFUN([GW_FIND_NVCC], [
  AC_ARG_VAR([NVCC], [CUDA compiler])
  AC_ARG_VAR([NVCCFLAGS], [CUDA compiler flags])
  AC_ARG_VAR([CUDA_ARCHS], [GPU architectures, oldest first (default "sm_80 sm_90")])
  AC_PATH_PROG([NVCC], [nvcc], [false], [$PATH:${CUDA_HOME:-/usr/local/cuda}/bin])
  nvcc_version=`$NVCC --version 2>/dev/null | sed -n 's/.*release \([[0-9.]]*\),.*/\1/p'`
  AS_VERSION_COMPARE([${nvcc_version:-0}], [12.5], [], [found=yes], [found=yes])
  : "${CUDA_ARCHS:=sm_80 sm_90}"
  CUDA_TARGETS=
  for arch in $CUDA_ARCHS; do
    : "${CUDA_TARGETS:=-gencode arch=compute_${arch#sm_},code=compute_${arch#sm_}}"
    CUDA_TARGETS="$CUDA_TARGETS -gencode arch=compute_${arch#sm_},code=$arch"
  done
  AC_SUBST([CUDA_TARGETS])
])
