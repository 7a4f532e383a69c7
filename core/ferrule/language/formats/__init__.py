"""A reader for each format. Each has `read(job)`, which gives a `LanguageNetwork`."""
