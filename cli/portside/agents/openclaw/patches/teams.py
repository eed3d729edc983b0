"""Makes the Teams plugin fetch Microsoft's signing keys through the proxy. Without them it refuses every request."""

from pathlib import Path

from portside.agents.openclaw.patches._editing import rewrite


def apply(folder: Path) -> None:
    rewrite(
        [folder / "node_modules/jwks-rsa/src/wrappers/request.js"],
        r"const requestOptions = \{",
        r"\g<0> agent: new https.Agent({ proxyEnv: process.env }),",
    )
