"""The reader decides what is in an image: pretraining, fine-tuning on findings, and calibration."""
