"""Publishing one model repository for each env × model: its best seed, its card and the upload."""
