"""What tests/workflows is built on: the real workflows on a real Temporal server, with fake activities.

`harness` starts the workflows and records their activities. The other modules hold the fakes, by subject.
"""
