"""Speed over HTTP: `serve`, the separate gateway and worker, and their baselines."""
