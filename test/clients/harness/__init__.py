"""Runs real clients on Weft, and proves that Weft carried their bytes."""
