"""`doctor migrate`: find the sources, work out what each item becomes, and commit that or take it back."""

from portside.doctor.migrate.sources import not_imported

__all__ = ["not_imported"]
