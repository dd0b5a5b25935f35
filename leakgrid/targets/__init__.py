"""What is audited: networks with their recipes, and models that are given."""
