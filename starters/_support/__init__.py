"""The code that commands share. options.py and option_groups.py define the common flags.

Start with submit.py, which previews, confirms and runs a change.
"""
