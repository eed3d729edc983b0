"""`doctor migrate`: finds other tools' installs, plans what each becomes, and commits or undoes the import.

A *candidate* is a sandbox that an importer found. An *import record* says which import a sandbox came from.
"""
