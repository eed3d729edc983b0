"""Hermes's settings for Matrix."""

from portside.agents.hermes.channels import HermesMapping
from portside.spec import ChannelInputs


class Matrix(HermesMapping):
    key = "matrix"
    allowlist = "allowedUsers"
    extra = "matrix"
    paths = (".hermes/platforms/matrix", ".hermes/matrix*")
    patches = ("patch_matrix.py", "patch_matrix_keys.py")

    def render_env(self, values: ChannelInputs) -> dict[str, str]:
        return {
            "MATRIX_HOMESERVER": values["homeserver"],
            "MATRIX_ACCESS_TOKEN": values["accessToken"],
            "MATRIX_E2EE_MODE": "optional",
        }


MAPPING = Matrix()
