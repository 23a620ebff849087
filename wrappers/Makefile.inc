# pip builds the Python package, so the tarball only carries it.
EXTRA_DIST += \
    pyproject.toml \
    wrappers/generator \
    wrappers/python/build_backend \
    wrappers/python/gradwire

dist-hook:
	find $(distdir) -name __pycache__ -prune -exec rm -rf {} +
