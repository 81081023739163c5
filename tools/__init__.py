"""Programs for Drover's developers, which are not installed with it.

`image` builds the container image, `lab_chart` installs the chart on a lab, and `reference` generates docs.
"""
