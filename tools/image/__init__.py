"""Builds Drover's image from the Dockerfile, with buildah and with no image registry. Read `build.py` first."""
