"""A model that was trained elsewhere, as the target of a grid."""
