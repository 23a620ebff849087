"""Its presence makes pytest put this folder on sys.path, so that any test can import `ranks`."""
