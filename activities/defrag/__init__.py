"""The activities of a defragmentation. Start with `steps`."""
