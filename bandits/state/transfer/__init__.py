"""Moving what one policy has learned between catalogues, and between numbers of partitions."""
