"""Builders of the Kubernetes objects that the lab applies."""
