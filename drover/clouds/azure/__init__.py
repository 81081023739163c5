"""Azure, where a pool is an AKS agent pool and the virtual machine scale set behind it.
Read provider.py first: it names the module that implements each call."""
