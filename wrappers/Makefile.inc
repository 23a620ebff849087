# Each language builds its own package, so the tarball only carries them.
EXTRA_DIST += \
    pyproject.toml \
    wrappers/generator \
    wrappers/julia \
    wrappers/python/build_backend \
    wrappers/python/tests \
    wrappers/python/gradwire \
    wrappers/rust

dist-hook:
	find $(distdir) \( -name __pycache__ -o -name target \) -prune -exec rm -rf {} +
