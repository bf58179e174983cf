"""The parts of the benchmark; main.py runs them."""
