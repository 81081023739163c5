"""The types of a defragmentation, which moves pods so that Pending pods fit or whole nodes are free."""
