"""The modules for replacing or rebooting all the nodes of a group."""
