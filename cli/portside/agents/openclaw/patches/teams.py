from pathlib import Path

from portside.agents.openclaw.patches._editing import rewrite


def apply(folder: Path) -> None:
    """The library that fetches Microsoft's signing keys ignores proxy variables, so every request is refused."""
    rewrite(
        [folder / "node_modules/jwks-rsa/src/wrappers/request.js"],
        r"const requestOptions = \{",
        r"\g<0> agent: new https.Agent({ proxyEnv: process.env }),",
    )
