"""Whether an image is a chest X-ray that the reader can be trusted with."""
