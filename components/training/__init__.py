"""What every training shares: the loop, its checkpoints, augmentation and mixed precision."""
