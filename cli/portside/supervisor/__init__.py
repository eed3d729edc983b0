"""The process that keeps one sandbox and its proxy running and in step with the store, and its client."""
