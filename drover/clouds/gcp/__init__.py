"""Google Cloud, where a pool is a GKE node pool with one managed instance group in each zone.
Read provider.py first: it names the module that implements each call."""
