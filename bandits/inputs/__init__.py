"""What a caller gives, checked once: features and rewards."""
