"""Each workload beside its fastest peer, in one run. `python -m benchmarks --help` lists them."""
