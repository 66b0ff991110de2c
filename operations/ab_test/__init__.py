"""`evenhand compare`: an A/B test's lift over a span of time, in words and as a report."""
