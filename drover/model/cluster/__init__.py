"""The modules for the Kubernetes objects that Drover reads."""
