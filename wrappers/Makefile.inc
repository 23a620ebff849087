# Each language builds its own package, so the tarball only carries them.
EXTRA_DIST += \
    pyproject.toml \
    wrappers/generator \
    wrappers/julia \
    wrappers/python/build_backend \
    wrappers/python/tests \
    wrappers/python/gradwire \
    wrappers/rust

# The extension of gradwire.torch, which looks for it beside the library. It is made only when asked
# for, with the folder of Python.h in PYTHON_INCLUDE.
PYTHON_EXTENSION_FILES = \
    wrappers/python/extension/gradients.c \
    wrappers/python/extension/messages.c \
    wrappers/python/extension/module.c \
    wrappers/python/extension/tensors.c \
    wrappers/python/extension/threads.c
EXTRA_DIST += $(PYTHON_EXTENSION_FILES) wrappers/python/extension/extension.h
CLEANFILES += .libs/gradwire-torch.so

.libs/gradwire-torch.so: $(PYTHON_EXTENSION_FILES) wrappers/python/extension/extension.h \
    core/base/nontemporal.h core/tensor/dlpack.h libgradwire.la
	$(AM_V_CCLD)$(CC) -I$(srcdir) -I$(srcdir)/api -isystem "$$PYTHON_INCLUDE" $(CPPFLAGS) \
	    $(LIBRARY_CFLAGS) $(CFLAGS) -fPIC -shared $(PYTHON_EXTENSION_FILES:wrappers/%=$(srcdir)/wrappers/%) \
	    -L.libs $(LDFLAGS) -lgradwire -o $@

dist-hook:
	find $(distdir) \( -name __pycache__ -o -name target \) -prune -exec rm -rf {} +
