AC_PREREQ([2.69])
AC_INIT([Gradwire], [0.2.0], [], [gradwire])

dnl Autoconf clears core dumps with "rm -f core ...", which fails on the folder of that name.
rm () {
  if test "$[]1 $[]2" = "-f core" && test -d core; then shift 2; set -- -f "$[]@"; fi
  command rm "$[]@"
}

AC_CONFIG_SRCDIR([api/gradwire.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AC_CANONICAL_HOST
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

AS_CASE([$host_os], [linux*], [], [AC_MSG_ERROR([Gradwire needs Linux, for memfd and futexes])])
AC_SEARCH_LIBS([pthread_create], [pthread])
AC_SEARCH_LIBS([dlopen], [dl])
AC_SEARCH_LIBS([fmaf], [m])
dnl Before 0.8, XXH3 gave other values, so checkpoints would not pass between builds.
AC_COMPILE_IFELSE([AC_LANG_SOURCE([[#include <xxhash.h>
                                    _Static_assert(XXH_VERSION_NUMBER >= 800, "");]])], [],
                  [AC_MSG_ERROR([xxHash 0.8 or later is missing: install libxxhash-dev])])
AC_CHECK_HEADER([Random123/philox.h], [],
                [AC_MSG_ERROR([Random123 is missing: install librandom123-dev])])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
WARNING_CFLAGS="-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla"
WARNING_CXXFLAGS="-Wall -Wextra -Wno-unknown-pragmas"
AS_IF([test "$enable_werror" = yes], [
  WARNING_CFLAGS="$WARNING_CFLAGS -Werror"
  WARNING_CXXFLAGS="$WARNING_CXXFLAGS -Werror"
  WARNING_NVCCFLAGS="-Werror all-warnings"
])
AC_SUBST([WARNING_CFLAGS])
AC_SUBST([WARNING_CXXFLAGS])
AC_SUBST([WARNING_NVCCFLAGS])

AM_CONDITIONAL([HOST_X86_64], [test "$host_cpu" = x86_64])
AM_CONDITIONAL([HOST_AARCH64], [test "$host_cpu" = aarch64])
AS_CASE([$host_cpu], [x86_64], [kernels="scalar avx2 avx512"], [aarch64], [kernels="scalar neon"],
        [kernels=scalar])

dnl UCX is opened at run time, so only its headers are needed here.
GW_OPTIONAL([ucx], [UCX], [the UCX transport],
            [PKG_CHECK_MODULES([UCX], [ucx >= 1.13], [found=yes], [:])], [libucx-dev])
GW_OPTIONAL([cuda], [CUDA], [the CUDA module], [GW_FIND_NVCC], [CUDA 12.5 or later, or set NVCC])
AS_IF([test "$found" = yes], [summary_cuda="yes ($nvcc_version, for $CUDA_ARCHS and PTX)"])
AC_ARG_VAR([CXX], [C++ compiler, for the tests' stand-in for a GPU])
AC_CHECK_TOOLS([CXX], [g++ c++], [g++])
GW_OPTIONAL([check], [CHECK], [the C test suites],
            [PKG_CHECK_MODULES([CHECK], [check >= 0.15], [found=yes], [:])], [check])
GW_OPTIONAL([ffi], [FFI], [the ABI test],
            [PKG_CHECK_MODULES([FFI], [libffi], [found=yes], [:])], [libffi-dev])

PKG_CHECK_MODULES([JANSSON], [jansson >= 2.12], [],
                  [AC_MSG_ERROR([Jansson is missing: install libjansson-dev])])

AC_CONFIG_FILES([Makefile api/gradwire.pc api/GradwireConfig.cmake api/GradwireConfigVersion.cmake])
AC_OUTPUT

cat <<SUMMARY

Gradwire $PACKAGE_VERSION
  prefix         $prefix
  kernels        $kernels
  shared memory  yes
  UCX            $summary_ucx
  CUDA           $summary_cuda
  NCCL           yes, if libnccl.so.2 is there at run time
  tests          $summary_check
  ABI test       $summary_ffi

SUMMARY
