"""`doctor migrate`: finds other tools' installs, plans what each becomes, and commits or undoes the import."""
