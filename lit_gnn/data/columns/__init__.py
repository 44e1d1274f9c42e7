"""Raw columns to features and labels. Each column type is a class that fits, transforms, and is saved as plain data."""
