"""The arms, their features, and the columns that every partition numbers alike."""
