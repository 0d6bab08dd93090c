"""The parts that all training jobs share: the loop, checkpoints, the loader, caches and several devices."""
