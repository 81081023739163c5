"""In-memory fakes of clusters, hosts, GPUs and job controllers. Read `fleet.py` first."""
