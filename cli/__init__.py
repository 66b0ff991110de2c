"""The `evenhand` command. Its commands are thin, and heavy imports wait inside each."""
