"""What the benchmarks and the tests share: real processes, data, and printing."""
