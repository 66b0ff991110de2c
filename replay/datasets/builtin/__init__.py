"""The datasets that come with evenhand, one file each, and how their files are downloaded."""
