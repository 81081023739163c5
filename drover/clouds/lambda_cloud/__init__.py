"""Lambda, which has only instances: a pool is the instances with one tag, and a start-up script joins each one.
Read provider.py first: it names the module that implements each call."""
