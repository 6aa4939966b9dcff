"""A project's config, calendar and history, and the decisions that follow from them."""
