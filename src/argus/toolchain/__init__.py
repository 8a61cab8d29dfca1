"""Finding tools and their versions; Triton's private interfaces."""
