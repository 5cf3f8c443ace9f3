"""The embedding model that ranks every entity, and how it learns a session."""
