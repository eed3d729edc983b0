"""Named sets of hosts for `network allow`. A record stores the name, so a preset follows its service's changes."""

# A name has no dot, which tells it from a host. Where NemoClaw has a preset for the service, the name is the same.
PRESETS = {
    "brew": (
        "formulae.brew.sh",
        "ghcr.io",
        "github.com",
        "objects.githubusercontent.com",
        "pkg-containers.githubusercontent.com",
        "raw.githubusercontent.com",
    ),
    "cargo": ("crates.io", "index.crates.io", "static.crates.io"),
    "conda-forge": ("conda.anaconda.org",),
    "github": (
        "github.com",
        "api.github.com",
        "codeload.github.com",
        "gist.github.com",
        "lfs.github.com",
        "uploads.github.com",
        "*.githubusercontent.com",
    ),
    "gmail": ("accounts.google.com", "gmail.googleapis.com", "oauth2.googleapis.com"),
    "go": ("proxy.golang.org", "sum.golang.org"),
    "huggingface": ("huggingface.co", "*.huggingface.co", "hf.co", "*.hf.co"),
    "jira": ("api.atlassian.com", "auth.atlassian.com", "*.atlassian.net"),
    "npm": ("registry.npmjs.org", "registry.yarnpkg.com"),
    "outlook": ("graph.microsoft.com", "login.microsoftonline.com", "outlook.office.com", "outlook.office365.com"),
    "pypi": ("pypi.org", "files.pythonhosted.org"),
    "weather": ("api.open-meteo.com", "geocoding-api.open-meteo.com", "api.weather.gov", "wttr.in"),
}


def expand(entry: str) -> tuple[str, ...]:
    """Return the hosts of an entry of a record's `allowed_hosts`, which is a preset's name or a host."""
    return PRESETS.get(entry, (entry,))


def suggest(name: str) -> str:
    """Return a question that names the preset which this may be a misspelling of, or an empty string."""
    import difflib

    close = [] if "." in name or ":" in name else difflib.get_close_matches(name, PRESETS, 1, 0.7)
    return f"Did you mean the preset {close[0]}? " if close else ""
