"""A day of churn in simulated time, under the autoscaler with and without consolidation. Start with `measure.py`."""
