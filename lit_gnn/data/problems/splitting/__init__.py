"""Which items belong to each stage, and what each stage may see."""
