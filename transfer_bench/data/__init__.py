"""Data sources, read as uint8 images with ids, and the LightningDataModule over them."""
