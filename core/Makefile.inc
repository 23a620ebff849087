# From the lowest layer up: each folder includes only those before it.
include core/base/Makefile.inc
include core/device/Makefile.inc
include core/tensor/Makefile.inc
include core/runtime/Makefile.inc
include core/collective/Makefile.inc
include core/membership/Makefile.inc
include core/parameters/Makefile.inc
include core/table/Makefile.inc
include core/reducer/Makefile.inc
include core/optimizer/Makefile.inc
include core/channel/Makefile.inc
include core/pipeline/Makefile.inc
include core/checkpoint/Makefile.inc
