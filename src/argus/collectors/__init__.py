"""The sources of evidence, and what each needs and disturbs."""
