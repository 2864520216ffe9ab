"""Real servers on loopback, for tests and benchmarks. tests/conftest.py offers them as fixtures."""
