"""The chapter's experiment."""
