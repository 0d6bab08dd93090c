"""What the benchmarks share: stand-in data, and plain versions of the fast code, which the tests use as oracles."""

from pathlib import Path

DEFAULT_DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
