"""One model repository per env × model: choosing a seed, the card, the upload."""
