from collections.abc import Mapping

from portside.agents.hermes.channels import ChannelMapping


class Matrix(ChannelMapping):
    key = "matrix"
    allowlist = "allowedUsers"
    extra = "matrix"
    paths = (".hermes/platforms/matrix", ".hermes/matrix*")
    mends = ("matrix_invites.py",)

    def variables(self, values: Mapping[str, str]) -> dict[str, str]:
        return {
            "MATRIX_HOMESERVER": values["homeserver"],
            "MATRIX_ACCESS_TOKEN": values["accessToken"],
            "MATRIX_E2EE_MODE": "off",
        }


MAPPING = Matrix()
