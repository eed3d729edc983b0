"""`doctor migrate`: finds other tools' installs, plans what each becomes, and commits or undoes the import.

`importers/` reads those installs. `eject/` and `exporters/` go the other way, and write a sandbox as a bare install.

A *candidate* is a sandbox that an importer found. An *import record* says which import a sandbox came from.
"""
