"""A folder for PYTHONPATH, so it holds nothing but `sitecustomize`."""
